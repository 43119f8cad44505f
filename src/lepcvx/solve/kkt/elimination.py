"""The KKT system (8) solved by block elimination on the junction tree, with one dense block per clique."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.linalg import blas, lapack

from lepcvx.model.domain import FloatArray
from lepcvx.model.entry_layout import CliqueLink
from lepcvx.solve.errors import ConvergenceError
from lepcvx.solve.settings import MIN_DIVISOR

# The relative shifts of the diagonal that are tried in turn, where rounding has made a matrix indefinite.
DIAGONAL_SHIFTS = (4e-15, 1e-12, 1e-9)


@dataclass(frozen=True, eq=False, slots=True)
class SeparatorSplit:
    """The change of variables dx = fractions * t[separator_indices] + sqrt_weights * u, in one clique.

    t is the change in the separator's table, and u leaves that table unchanged. For the clique's rows,
    rows @ dx = between @ t + within @ u. `totals` is the sum of the weights at each separator value.
    """

    sqrt_weights: FloatArray
    fractions: FloatArray
    totals: FloatArray
    between: FloatArray
    within: FloatArray


def split_by_separator(link: CliqueLink, weights: FloatArray, rows: FloatArray) -> SeparatorSplit:
    """Split `rows` into their means at each separator value, by the entries' `weights`, and the remainder."""
    groups = link.separator_indices
    totals: NDArray = np.bincount(groups, weights)
    fractions = weights / totals[groups]
    averaging = np.zeros((len(weights), link.separator_size))
    averaging[np.arange(len(weights)), groups] = fractions
    sqrt_weights = np.sqrt(weights)
    between = rows @ averaging
    within = rows - (between.take(groups, axis=1) if link.separator_size > 1 else between)
    within *= sqrt_weights
    return SeparatorSplit(sqrt_weights, fractions, totals, between, within)


class BlockElimination:
    """The factorisation that `factorize_kkt` describes, for dense `blocks`.

    Each clique passes its parent a factor of the Schur complement on their separator.
    """

    def __init__(
        self,
        links: list[CliqueLink],
        weights: FloatArray,
        blocks: Iterable[tuple[int, FloatArray]],
        conditional: bool,
    ) -> None:
        self.links = links
        self.factors: list[tuple[SeparatorSplit, FloatArray, FloatArray]] = []
        blocks_by_clique: list[list[FloatArray]] = [[] for _ in links]
        for clique, block in blocks:
            blocks_by_clique[clique].append(block)
        for link, clique_blocks in zip(links, blocks_by_clique, strict=True):
            if not sum(map(len, clique_blocks)):  # BLAS rejects an empty matrix.
                clique_blocks = [np.zeros((1, len(link.separator_indices)))]
            rows = np.concatenate(clique_blocks) if len(clique_blocks) > 1 else clique_blocks[0]
            clique_blocks.clear()
            if 2 * len(rows) > 3 * rows.shape[1]:  # Only the Gram matrix of the rows matters.
                rows = factorize_gram(rows)
            split = split_by_separator(link, weights[link.span], rows)
            factor = factorize_gram(split.within.T, 1)
            between = blas.dtrsm(1.0, factor, split.between, trans_a=1)
            self.factors.append((split, factor, between))
            if link.parent is not None:
                message = factorize_gram(between, MIN_DIVISOR if conditional else 1 / split.totals)
                blocks_by_clique[link.parent].append(message.take(link.parent_separator_indices, axis=1))

    def solve_system(self, rhs: FloatArray) -> FloatArray:
        """Eliminate from the leaves to the roots, and then substitute back."""
        links = self.links
        rhs = rhs.copy()
        intermediates = []
        for link, (split, factor, between) in zip(links, self.factors, strict=True):
            clique_rhs = rhs[link.span]
            means = np.bincount(link.separator_indices, split.fractions * clique_rhs)
            centered_rhs = (clique_rhs - means[link.separator_indices]) * split.sqrt_weights
            whitened_rhs = blas.dtrsv(factor, split.within @ centered_rhs, trans=1)
            intermediates.append((centered_rhs, whitened_rhs))
            if link.parent is not None:
                message = means - whitened_rhs @ between
                rhs[links[link.parent].span] += message[link.parent_separator_indices]
        step = np.empty(len(rhs))
        for link, (split, factor, between), (centered_rhs, whitened_rhs) in zip(
            links[::-1], self.factors[::-1], intermediates[::-1], strict=True
        ):
            if link.parent is None:
                separator_step: NDArray = np.zeros(1)
            else:
                separator_step = np.bincount(link.parent_separator_indices, step[links[link.parent].span])
            multipliers = blas.dtrsv(factor, whitened_rhs + between @ separator_step)
            within_step = split.sqrt_weights * (centered_rhs - multipliers @ split.within)
            # `within_step` sums to zero at each separator value, up to rounding that large weights amplify.
            remainder = separator_step - np.bincount(link.separator_indices, within_step)
            step[link.span] = within_step + split.fractions * remainder[link.separator_indices]
        return step


def factorize_gram(
    rows: FloatArray | sparse.csr_array, diagonal: FloatArray | float = MIN_DIVISOR
) -> FloatArray:
    """Return the upper triangular U with U' U = rows' rows + diag(diagonal), by Cholesky factorisation.

    It uses the smallest of DIAGONAL_SHIFTS that succeeds.
    """
    for shift in DIAGONAL_SHIFTS:
        if not isinstance(rows, np.ndarray):
            gram = (rows.T @ rows).toarray(order="F")
        else:
            gram = blas.dsyrk(1.0, rows, trans=1) if rows.flags.f_contiguous else blas.dsyrk(1.0, rows.T)
        diagonal_view = gram.T.reshape(-1)[:: len(gram) + 1]
        diagonal_view *= 1 + shift
        diagonal_view += diagonal
        factor, status = lapack.dpotrf(gram, overwrite_a=1, clean=0)
        if status == 0:
            return factor
    raise ConvergenceError("a clique's Newton system is not positive definite")


def factorize_gram_by_qr(rows: sparse.csr_array) -> FloatArray:
    """Return the upper triangular U with U' U = rows' rows, by QR. Padding with zero rows makes U square."""
    row_count, column_count = rows.shape
    padding = np.zeros((max(column_count + 1 - row_count, 0), column_count))
    return compress_rows([rows.toarray(), padding])


def compress_rows(blocks: list[FloatArray]) -> FloatArray:
    """Stack `blocks`. If there are more rows than columns, return the R of their QR factorisation."""
    rows = np.concatenate(blocks) if len(blocks) > 1 else blocks[0]
    row_count, column_count = rows.shape
    if row_count <= column_count:
        return rows
    return np.triu(lapack.dgeqrt(min(column_count, 32), rows)[0][:column_count])
