"""A quantity as a function of the probabilities in its expression: value, gradient and bounds."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np
from scipy.special import expit, logit

from lepcvx.evidence import (
    AccuracyIndex,
    And,
    Arithmetic,
    Contrast,
    Not,
    Probability,
    Quantity,
    collect_probabilities,
)
from lepcvx.model.distribution import JointDistribution
from lepcvx.model.domain import Domain, FloatArray
from lepcvx.model.partition import Partition, PartitionStack
from lepcvx.summary import Interval, QuantityKind

type ExpressionNode = Quantity | Fraction


@dataclass(frozen=True)
class QuantityFunction:
    """`quantity` as a rational function of its leaves, the distinct probabilities in its expression tree."""

    quantity: Quantity

    @cached_property
    def leaves(self) -> tuple[Probability, ...]:
        return collect_probabilities(self.quantity)

    def evaluate_fraction(self, leaf_values: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the numerator and the denominator at `leaf_values`, by forward-mode differentiation.

        Each is a dual number: its value, followed by its gradient with respect to the leaves. Unlike their
        quotient, both are finite and smooth where a probability is 0.
        """
        basis = np.eye(len(leaf_values) + 1)
        one = basis[0]

        def multiply_duals(left: FloatArray, right: FloatArray) -> FloatArray:
            return left[0] * right + right[0] * left - left[0] * right[0] * one

        def evaluate_node(node: ExpressionNode) -> tuple[FloatArray, FloatArray]:
            if isinstance(node, Fraction):
                return float(node) * one, one
            if isinstance(node, Probability):
                index = self._leaf_indices[node]
                return leaf_values[index] * one + basis[index + 1], one
            node = _to_arithmetic(node)
            # The operands are a / b and c / d.
            a, b = evaluate_node(node.left)
            c, d = evaluate_node(node.right)
            if node.operator == "/":
                return multiply_duals(a, d), multiply_duals(b, c)
            if node.operator == "*":
                return multiply_duals(a, c), multiply_duals(b, d)
            sign = 1 if node.operator == "+" else -1
            return multiply_duals(a, d) + sign * multiply_duals(c, b), multiply_duals(b, d)

        return evaluate_node(self.quantity)

    def evaluate_at(self, leaf_values: FloatArray) -> float | None:
        """Return the value at `leaf_values`, or None if a leaf is undefined or the denominator is 0."""
        numerator, denominator = self.evaluate_fraction(leaf_values)
        if not denominator[0] or not np.isfinite(leaf_values).all():
            return None
        return float(numerator[0] / denominator[0])

    def expand_at(self, leaf_values: FloatArray) -> tuple[float, FloatArray, FloatArray]:
        """Return the value, with its gradient and Hessian with respect to the leaves."""
        basis = np.eye(len(leaf_values))
        zeros = np.zeros(len(leaf_values))

        def expand_node(node: ExpressionNode) -> tuple[float, FloatArray, FloatArray]:
            if isinstance(node, Fraction):
                return float(node), zeros, 0 * basis
            if isinstance(node, Probability):
                index = self._leaf_indices[node]
                return leaf_values[index], basis[index], 0 * basis
            node = _to_arithmetic(node)
            a, da, dda = expand_node(node.left)
            b, db, ddb = expand_node(node.right)
            if node.operator in "+-":
                sign = 1 if node.operator == "+" else -1
                return a + sign * b, da + sign * db, dda + sign * ddb
            if node.operator == "/":
                b = 1 / np.float64(b)
                ddb = 2 * b**3 * db * db[:, None] - b**2 * ddb
                db = -(b**2) * db
            cross = da * db[:, None]
            return a * b, a * db + b * da, a * ddb + b * dda + cross + cross.T

        return expand_node(self.quantity)

    @cached_property
    def _leaf_indices(self) -> dict[Probability, int]:
        return {leaf: index for index, leaf in enumerate(self.leaves)}

    def compute_gradient_signs(self, leaf_values: FloatArray) -> FloatArray:
        """Return the sign of the partial derivative with respect to each leaf."""
        numerator, denominator = self.evaluate_fraction(leaf_values)
        return np.sign(numerator[1:] * denominator[0] - denominator[1:] * numerator[0])

    def build_partitions(self, domain: Domain) -> PartitionStack:
        """Return two cells per leaf: its condition without its event, and its condition with its event."""
        return PartitionStack.from_partitions(
            Partition.from_probability(domain, leaf) for leaf in self.leaves
        )

    def compute_gradient(self, masses: FloatArray) -> FloatArray:
        """Return the gradient with respect to the `masses` of `build_partitions`, up to a positive factor."""
        pairs = masses.reshape(-1, 2)
        condition_masses = pairs.sum(axis=1)
        numerator, denominator = self.evaluate_fraction(pairs[:, 1] / condition_masses)
        slopes = (numerator[1:] * denominator[0] - numerator[0] * denominator[1:]) / condition_masses**2
        return (slopes[:, None] * pairs[:, ::-1] * [-1, 1]).ravel()

    def evaluate_joint(self, joint: JointDistribution) -> float | None:
        """Return the value under `joint`, or None if it is undefined."""
        return self.evaluate_at(self.evaluate_leaves(joint))

    def evaluate_leaves(self, joint: JointDistribution) -> FloatArray:
        """Return the value of each leaf under `joint`, with NaN if its condition has probability 0."""
        leaf_values = []
        for leaf in self.leaves:
            # Summing the two cells gives exactly 1 where the complement has mass 0.
            event_mass, complement_mass = (
                joint.compute_probability(And((event, leaf.given))) for event in (leaf.event, Not(leaf.event))
            )
            condition_mass = event_mass + complement_mass
            leaf_values.append(event_mass / condition_mass if condition_mass else np.nan)
        return np.minimum(leaf_values, 1.0)

    def compute_bounds(self, leaf_spans: Sequence[Interval]) -> Interval:
        """Return outer bounds on the value for leaves within `leaf_spans`, by interval arithmetic."""

        def bound_node(node: ExpressionNode) -> Interval:
            if isinstance(node, Fraction):
                return float(node), float(node)
            if isinstance(node, Probability):
                return leaf_spans[self._leaf_indices[node]]
            if isinstance(node, AccuracyIndex):
                # It is non-decreasing in every leaf, so it is extreme at the two corners of their box.
                function = QuantityFunction(node)
                lows, highs = np.transpose([bound_node(leaf) for leaf in function.leaves])
                return function.evaluate_at(lows) or 0.0, function.evaluate_at(highs) or 0.0
            node = _to_arithmetic(node)
            return _combine_intervals(node.operator, bound_node(node.left), bound_node(node.right))

        return bound_node(self.quantity)

    @cached_property
    def scale(self) -> LinkScale:
        return LinkScale(*self.compute_bounds([(0.0, 1.0)] * len(self.leaves)))

    @cached_property
    def has_pole(self) -> bool:
        """Whether the expression has a divisor that can change sign."""

        def contains_pole(node: ExpressionNode) -> bool:
            if not isinstance(node, Arithmetic):
                return False
            if node.operator == "/" and not isinstance(node.right, Fraction):
                divisor_scale = QuantityFunction(node.right).scale
                if divisor_scale.low < 0 < divisor_scale.high:
                    return True
            return contains_pole(node.left) or contains_pole(node.right)

        return contains_pole(self.quantity)

    @property
    def kind(self) -> QuantityKind:
        if isinstance(self.quantity, Probability):
            return "probability"
        if (self.scale.low, self.scale.high) == (0, np.inf):
            return "ratio"
        return "difference" if self.scale.low < 0 < self.scale.high else "value"


@dataclass(frozen=True)
class LinkScale:
    """An increasing link function from the interval [`low`, `high`] to the real line.

    The link is logit if both bounds are finite, log if one is, and arcsinh otherwise. A value on the link
    scale is called a position.
    """

    low: float
    high: float

    @property
    def is_bounded(self) -> bool:
        return bool(np.isfinite(self.high - self.low))

    @np.errstate(all="ignore")
    def to_link(self, value: float) -> float:
        value = min(max(value, self.low), self.high)
        if self.is_bounded:
            return float(logit((value - self.low) / (self.high - self.low)))
        if np.isfinite(self.low):
            return float(np.log(value - self.low))
        if np.isfinite(self.high):
            return float(-np.log(self.high - value))
        return float(np.arcsinh(value))

    @np.errstate(all="ignore")
    def from_link(self, position: float) -> float:
        if self.is_bounded:
            return float(self.low + (self.high - self.low) * expit(position))
        if np.isfinite(self.low):
            return float(self.low + np.exp(position))
        if np.isfinite(self.high):
            return float(self.high - np.exp(-position))
        return float(np.sinh(position))

    def expand_remainder(self, value: float, side: int) -> tuple[float, float, float]:
        """Return exp(-`side` * to_link(`value`)), with its first and second derivatives by `value`.

        Unlike the link, it is smooth at the limit of the scale on `side`, where it passes through 0.
        """
        start, end = (self.low, self.high)[::side]
        if np.isinf(start) and np.isinf(end):
            root = np.hypot(1, value)
            remainder = float(np.exp(-side * np.arcsinh(value)))
            return remainder, -side * remainder / root, root**-3
        if np.isinf(start):
            return side * (end - value), -side, 0.0
        inverse = 1 / np.float64(side * (value - start))
        width = side * (end - start) if np.isfinite(end) else 1.0
        remainder = inverse * (side * (end - value) if np.isfinite(end) else 1.0)
        return remainder, -side * width * inverse**2, 2 * width * inverse**3


def _combine_intervals(operator: str, left: Interval, right: Interval) -> Interval:
    """Apply an arithmetic `operator` to two intervals, with the convention 0 * inf = 0."""
    left_low, left_high = left
    right_low, right_high = right
    if operator == "+":
        return left_low + right_low, left_high + right_high
    if operator == "-":
        return left_low - right_high, left_high - right_low
    if operator == "/":
        if right_low < 0 < right_high:
            return -np.inf, np.inf
        right = 1 / right_high if right_high else -np.inf, 1 / right_low if right_low else np.inf
    products = [a * b if a and b else 0.0 for a in left for b in right]
    return min(products), max(products)


def _to_arithmetic(node: Contrast | Arithmetic) -> Arithmetic:
    """Expand a contrast into arithmetic on its two risks."""
    if isinstance(node, Arithmetic):
        return node
    exposed, baseline = node.risks
    if node.kind == "odds ratio":
        return (exposed * (1 - baseline)) / (baseline * (1 - exposed))
    return exposed / baseline if node.kind == "risk ratio" else exposed - baseline
