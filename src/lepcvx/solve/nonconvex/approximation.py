"""The non-convex terms (11) and (12), and the convex terms (14) that approximate them at one point.

Every model has them. For a convex model they are empty: their value is 0, and their arrays have size 0.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from lepcvx.evidence import Formula, Probability
from lepcvx.model.domain import FloatArray, IntArray, sum_by_group
from lepcvx.model.model import Model
from lepcvx.model.partition import Partition, PartitionStack
from lepcvx.model.polytope_batch import concatenate_flat
from lepcvx.solve.iterate import Iterate
from lepcvx.solve.kkt.system import scale_sparse_rows
from lepcvx.solve.nonconvex.newton_model import SmoothExpansion
from lepcvx.solve.settings import MIN_GROUP_MASS, MIN_GROUP_SUBJECTS
from lepcvx.solve.terms.base import EMPTY, ObjectiveTerm
from lepcvx.solve.terms.objective import CountsTerm, TangentTerm

# The log odds of a ratio's two risks, as rows over the logarithms of its four cells.
LOG_ODDS_SIGNS = np.kron(np.eye(2), [-1, 1])
# A group is reported as vanishing below this multiple of `NonconvexTerms.min_mass`.
VANISHING_FACTOR = 100


@dataclass(frozen=True, eq=False)
class NonconvexTerms:
    """The recruited parts and published ratios of `model`, as functions of the masses of a few cells.

    The cells are two for each risk that a ratio compares, followed by one for each recruited group.
    """

    model: Model

    @property
    def is_empty(self) -> bool:
        return self.model.parts.is_convex

    @property
    def ratio_count(self) -> int:
        return len(self.model.parts.contrasts)

    def approximate_at(self, iterate: Iterate) -> ConvexApproximation:
        return ConvexApproximation(self, EMPTY if self.is_empty else iterate.compute_masses(self.partitions))

    def approximate_at_masses(self, masses: FloatArray) -> ConvexApproximation:
        """`masses` is over `partitions`. The contrasts and their Jacobian need `risk_partitions` only."""
        return ConvexApproximation(self, masses)

    def expand_at(self, masses: FloatArray) -> SmoothExpansion:
        """Return the value and the derivatives at `masses`, for the barrier method."""
        return ConvexApproximation(self, masses).expansion

    @cached_property
    def min_mass(self) -> float:
        """The mass near which a vanishing cell is held. It is far below every reported probability."""
        parts = self.model.parts
        bounds = concatenate_flat(
            [np.zeros(0), *(part.feasible_set.figure_bounds.ravel() for part in parts.members)]
        )
        probabilities = np.minimum(bounds, 1 - bounds)
        min_probability = float(probabilities[probabilities > 0].min(initial=1))
        return min(
            max(MIN_GROUP_SUBJECTS / parts.total_size, MIN_GROUP_MASS), MIN_GROUP_SUBJECTS * min_probability
        )

    @cached_property
    def _first_cell_by_risk(self) -> dict[Probability, int]:
        risks = dict.fromkeys(risk for ratio in self.model.parts.contrasts for risk in ratio.contrast.risks)
        return {risk: 2 * index for index, risk in enumerate(risks)}

    @cached_property
    def _recruited_groups(self) -> list[Formula]:
        """The group of each recruited part."""
        parts = self.model.parts
        return [parts.members[index].study.within for index in parts.recruited_indices]

    @cached_property
    def cell_by_group(self) -> dict[Formula, int]:
        groups = dict.fromkeys(self._recruited_groups)
        return {group: cell for cell, group in enumerate(groups, 2 * len(self._first_cell_by_risk))}

    @cached_property
    def risk_partitions(self) -> PartitionStack:
        return PartitionStack.from_partitions(
            Partition.from_probability(self.model.domain, risk) for risk in self._first_cell_by_risk
        )

    @cached_property
    def partitions(self) -> PartitionStack:
        groups = (Partition.from_event(self.model.domain, group) for group in self.cell_by_group)
        return PartitionStack.from_partitions([*self.risk_partitions.members, *groups])

    @cached_property
    def group_cells(self) -> IntArray:
        """The cell of each recruited part's group."""
        return np.array([self.cell_by_group[group] for group in self._recruited_groups], np.intp)

    @cached_property
    def ratio_cells(self) -> IntArray:
        """Shape (ratios, 4): without and with the event in the exposed group, then in the reference group."""
        first_cells = [
            [self._first_cell_by_risk[risk] for risk in ratio.contrast.risks]
            for ratio in self.model.parts.contrasts
        ]
        return np.repeat(np.array(first_cells, np.intp).reshape(-1, 2), 2, axis=1) + np.array([0, 1, 0, 1])

    @cached_property
    def reported_contrasts(self) -> FloatArray:
        """The published value of each ratio, on the scale of its standard error."""
        return np.array([ratio.target for ratio in self.model.parts.contrasts])

    @cached_property
    def standard_errors(self) -> FloatArray:
        return np.array([ratio.figure.standard_error for ratio in self.model.parts.contrasts])

    @cached_property
    def contrast_kinds(self) -> np.ndarray:
        """Shape (ratios, 1)."""
        return np.array([ratio.contrast.kind for ratio in self.model.parts.contrasts], str)[:, None]


@dataclass(frozen=True, eq=False)
class ConvexApproximation:
    """The value, derivatives and convex approximation of `nonconvex_terms` at the cell `masses`.

    Gradients and Hessians are relative: each derivative by a mass is multiplied by that mass.
    """

    nonconvex_terms: NonconvexTerms
    masses: FloatArray

    @property
    def is_exact(self) -> bool:
        """Whether `terms` equal the approximated terms everywhere, so that one convex solve is enough."""
        return self.nonconvex_terms.is_empty

    @cached_property
    def _contrast_expansion(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Each ratio's value, with its gradient and Hessian in its four cells."""
        if not self.nonconvex_terms.ratio_count:
            return EMPTY, np.zeros((0, 4)), np.zeros((0, 4, 4))
        masses = self.masses[self.nonconvex_terms.ratio_cells].reshape(-1, 2, 2)
        complement, risk = np.moveaxis(masses / masses.sum(axis=2, keepdims=True), 2, 0)
        is_odds_ratio = self.nonconvex_terms.contrast_kinds == "odds ratio"
        is_risk_ratio = self.nonconvex_terms.contrast_kinds == "risk ratio"
        # The link function of each risk, and the contrast's first two derivatives by the risk's log odds.
        links = np.where(
            is_odds_ratio, np.log(risk / complement), np.where(is_risk_ratio, np.log(risk), risk)
        )
        slopes = np.where(is_odds_ratio, 1, np.where(is_risk_ratio, complement, risk * complement)) * [1, -1]
        curvatures = risk * complement * np.where(is_risk_ratio, -1, complement - risk)
        curvatures = np.where(is_odds_ratio, 0, curvatures) * [1, -1]
        gradients = slopes @ LOG_ODDS_SIGNS
        hessians = np.einsum("ra,ai,aj->rij", curvatures, LOG_ODDS_SIGNS, LOG_ODDS_SIGNS)
        hessians -= gradients[:, None] * np.eye(4)
        return links @ [1, -1], gradients, hessians

    @property
    def contrasts(self) -> FloatArray:
        """The pooled value of each ratio, on the scale of its standard error."""
        return self._contrast_expansion[0]

    @property
    def contrast_gradients(self) -> FloatArray:
        """Shape (ratios, 4), over `ratio_cells`."""
        return self._contrast_expansion[1]

    def build_contrast_jacobian(
        self, ratio_indices: Sequence[int] | None = None, column_offset: int = 0
    ) -> sparse.csr_array:
        """Return the absolute derivatives of `contrasts` by `masses`, after `column_offset` empty columns.

        There is one row for each of `ratio_indices`, which defaults to all ratios.
        """
        selection = slice(None) if ratio_indices is None else list(ratio_indices)
        cells = self.nonconvex_terms.ratio_cells[selection]
        slopes = self.contrast_gradients[selection] / self.masses[cells]
        coordinates = (np.arange(len(cells)).repeat(4), column_offset + cells.ravel())
        return sparse.csr_array((slopes.ravel(), coordinates), (len(cells), column_offset + len(self.masses)))

    @cached_property
    def residuals(self) -> FloatArray:
        """Each ratio's published value less its pooled value, in standard errors."""
        terms = self.nonconvex_terms
        return (terms.reported_contrasts - self.contrasts) / terms.standard_errors

    @property
    def equivalent_sizes(self) -> FloatArray:
        """For each ratio, the size of a sample of the whole population that would give its standard error."""
        terms = self.nonconvex_terms
        unit_variances = (self.contrast_gradients**2 / self.masses[terms.ratio_cells]).sum(axis=1)
        return unit_variances / terms.standard_errors**2

    @property
    def group_probabilities(self) -> FloatArray:
        """For each study part, the probability of the group that it was recruited within, or 1 if none."""
        parts = self.nonconvex_terms.model.parts
        probabilities = np.ones(len(parts.members))
        probabilities[parts.recruited_indices] = self.masses[self.nonconvex_terms.group_cells]
        return probabilities

    @property
    def vanishing_groups(self) -> list[Formula]:
        """The recruited groups that only the lower limit on their mass keeps from being empty."""
        terms = self.nonconvex_terms
        threshold = VANISHING_FACTOR * terms.min_mass
        return [group for group, cell in terms.cell_by_group.items() if self.masses[cell] < threshold]

    @cached_property
    def _group_weights(self) -> FloatArray:
        """The total weight of the parts recruited within each cell."""
        parts = self.nonconvex_terms.model.parts
        weights = parts.weights[parts.recruited_indices]
        return sum_by_group(self.nonconvex_terms.group_cells, weights, len(self.masses))

    @cached_property
    def value(self) -> float:
        """The sum of the non-convex terms at `masses`."""
        if self.is_exact:
            return 0.0
        ratio_value = self.residuals @ self.residuals / 2 / self.nonconvex_terms.model.parts.total_size
        return float(self._group_weights @ np.log(self.masses) + ratio_value)

    @cached_property
    def _ratio_derivatives(self) -> tuple[FloatArray, FloatArray]:
        """The gradient and the Hessian of each ratio's term (12) in its four cells."""
        terms = self.nonconvex_terms
        _, gradients, hessians = self._contrast_expansion
        weights = terms.standard_errors**-2 / terms.model.parts.total_size
        differences = (self.contrasts - terms.reported_contrasts)[:, None]
        blocks = gradients[:, :, None] * gradients[:, None] + differences[:, None] * hessians
        return weights[:, None] * differences * gradients, weights[:, None, None] * blocks

    def _sum_by_cell(self, values: FloatArray) -> FloatArray:
        """Return the total in each cell of `values`, which has shape (ratios, 4)."""
        return sum_by_group(self.nonconvex_terms.ratio_cells.ravel(), values.ravel(), len(self.masses))

    @cached_property
    def _gradient(self) -> FloatArray:
        return self._group_weights + self._sum_by_cell(self._ratio_derivatives[0])

    @cached_property
    def _proximal_weights(self) -> FloatArray:
        """k of (14). By Gershgorin's theorem, it is at least the ratios' curvature."""
        return self._sum_by_cell(np.abs(self._ratio_derivatives[1]).sum(axis=2))

    @property
    def stiffness(self) -> FloatArray:
        """The approximate curvature in each mass of the convex program with `terms`."""
        return self._group_weights + self._proximal_weights

    @cached_property
    def terms(self) -> tuple[ObjectiveTerm, ...]:
        """The terms (14): the tangent, and for ratios a proximal term that keeps the step near `masses`."""
        if self.is_exact:
            return ()
        slopes = self._gradient + self._proximal_weights
        tangent = TangentTerm(
            self.nonconvex_terms.partitions, slopes / self.masses, self.value - float(slopes.sum())
        )
        risks = self.nonconvex_terms.risk_partitions
        if not risks.cell_count:
            return (tangent,)
        weights = self._proximal_weights[: risks.cell_count]
        return tangent, CountsTerm(risks, weights, float(weights @ np.log(self.masses[: risks.cell_count])))

    @property
    def expansion(self) -> SmoothExpansion:
        """The value and the absolute derivatives of the non-convex terms."""
        terms = self.nonconvex_terms
        masses = self.masses

        def multiply_hessian(dz: FloatArray) -> FloatArray:
            group_products = -(self._group_weights / masses**2)[:, None] * dz
            return group_products + self._multiply_blocks(self._ratio_derivatives[1], dz)

        def build_gauss_newton_rows() -> sparse.csr_array:
            scales = 1 / (terms.standard_errors * np.sqrt(terms.model.parts.total_size))
            return scale_sparse_rows(self.build_contrast_jacobian(), scales)

        return SmoothExpansion(
            terms.partitions,
            self.value,
            self._gradient / masses,
            multiply_hessian,
            self._proximal_weights / masses**2,
            build_gauss_newton_rows if terms.ratio_count else None,
        )

    def multiply_contrast_hessians(self, weights: FloatArray, dz: FloatArray) -> FloatArray:
        """Return the absolute Hessian of `weights` . `contrasts`, times the change `dz` in `masses`."""
        return self._multiply_blocks(weights[:, None, None] * self._contrast_expansion[2], dz[:, None])[:, 0]

    def _multiply_blocks(self, blocks: FloatArray, dz: FloatArray) -> FloatArray:
        """Return the Hessian with these relative `blocks`, times `dz` of shape (cells, k)."""
        cells = self.nonconvex_terms.ratio_cells
        products = np.zeros(dz.shape)
        np.add.at(products, cells, blocks @ (dz / self.masses[:, None])[cells])
        return products / self.masses[:, None]
