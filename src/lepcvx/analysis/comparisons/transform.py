"""A quantity on the scale where estimates are compared: log odds, logarithm, or its own."""

import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from lepcvx.analysis.quantity import QuantityFunction
from lepcvx.evidence import Contrast, Probability, Quantity
from lepcvx.model.domain import FloatArray
from lepcvx.summary import QuantityKind

# The imaginary step of complex-step differentiation, which has no cancellation error.
COMPLEX_STEP = 1e-30

_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


class ScaleTransform(NamedTuple):
    """An increasing function and its inverse. Both accept numbers and arrays."""

    forward: Callable[[Any], Any]
    inverse: Callable[[Any], Any]


def _compute_log_odds(probability: NDArray) -> NDArray:
    """Unlike `scipy.special.logit`, this accepts complex numbers."""
    return np.log(probability) - np.log(1 - probability)


def get_transform(kind: QuantityKind) -> ScaleTransform:
    if kind == "probability":
        return ScaleTransform(_compute_log_odds, expit)
    return ScaleTransform(np.log, np.exp) if kind == "ratio" else ScaleTransform(np.asarray, np.asarray)


@np.errstate(all="ignore")
def evaluate_transformed(
    function: QuantityFunction, leaf_values: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the transformed value of `function` and its gradient in the leaves, for many studies at once.

    `leaf_values` and the gradient have shape (studies, leaves).
    """
    forward = get_transform(function.kind).forward
    perturbed = leaf_values[:, None, :] + COMPLEX_STEP * 1j * np.eye(len(function.leaves))
    values, perturbed_values = (
        forward(_evaluate_node(function.quantity, dict(zip(function.leaves, array.T, strict=True))))
        for array in (leaf_values, perturbed)
    )
    return values, perturbed_values.imag.T / COMPLEX_STEP


def _evaluate_node(node: Quantity | Fraction, leaf_values: dict[Probability, NDArray]) -> Any:
    if isinstance(node, Fraction):
        return np.float64(node)
    if isinstance(node, Probability):
        return leaf_values[node]
    if not isinstance(node, Contrast):
        left, right = (_evaluate_node(operand, leaf_values) for operand in (node.left, node.right))
        return _OPERATORS[node.operator](left, right)
    exposed, baseline = (leaf_values[risk] for risk in node.risks)
    if node.kind == "odds ratio":
        return exposed * (1 - baseline) / (baseline * (1 - exposed))
    return exposed / baseline if node.kind == "risk ratio" else exposed - baseline
