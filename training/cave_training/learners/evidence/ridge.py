"""Ridge regression that is solved again and again on the same rows."""

from typing import NamedTuple

import numpy as np
from cachetools import LRUCache
from scipy.linalg import cho_factor, cho_solve, inv

from cave.arrays import Floats, Ints

AT_ONCE = 2048  # rows


class Solution(NamedTuple):
    weight: Floats  # D, outputs
    held_out: Floats  # n, outputs: from a fit without the row's fold, or 0 if there were no folds


class Ridge:
    """Weighted ridge regression on `x` (n, D). With few rows, all fits share their products."""

    def __init__(self, x: Floats) -> None:
        self._x, self._squares = x, np.einsum("nd,nd->n", x, x)
        self._gram = x @ x.T if len(x) <= x.shape[1] else None
        self._inverses = LRUCache[tuple[bytes, bytes], Floats](2)

    def extend(self, more: Floats) -> None:
        count, self._x = len(self._x), np.concatenate([self._x, more])
        self._squares = np.append(self._squares, np.einsum("nd,nd->n", more, more))
        if self._gram is not None:
            products = self._x @ more.T
            self._gram = np.block([[self._gram, products[:count]], [products.T]])

    def solve(
        self, weights: Floats, targets: Floats, penalty: float, folds: Ints | None = None
    ) -> Solution:
        """Fit the rows that have weight, with an intercept. `penalty` is of their mean square."""
        rows, weights, targets = np.flatnonzero(weights), weights.astype("f"), targets.astype("f")
        penalty *= max(float(self._squares[rows].mean()), 1e-6)
        method = self._primal if self._gram is None else self._dual
        return method(rows, weights, targets, penalty, folds)

    def _dual(
        self, rows: Ints, weights: Floats, targets: Floats, penalty: float, folds: Ints | None
    ) -> Solution:
        assert self._gram is not None
        wanted, found = targets[rows], np.zeros_like(targets)
        inverse = self._inverse(rows, penalty / weights[rows])
        duals = inverse @ wanted
        # One inverse gives every fold's fit, by the formula for a block of it.
        names, fits, shares = np.unique([] if folds is None else folds), [], []
        for fold in names:
            left = (folds == fold)[rows]
            left &= not left.all()
            block = inverse[left]
            fits.append(duals - block.T @ np.linalg.solve(block[:, left], duals[left]))
            shares.append(weights[rows] * ~left)
        if fits:
            every = np.hsplit(self._gram[rows].T @ np.hstack(fits), len(fits))
            for fold, scores, own in zip(names, every, shares, strict=True):
                intercept = own @ (wanted - scores[rows]) / own.sum()
                found[folds == fold] = scores[folds == fold] + intercept
        spread = np.zeros_like(targets)
        spread[rows] = duals
        return Solution((spread.T @ self._x).T, found)

    def _inverse(self, rows: Ints, penalties: Floats) -> Floats:
        """Return what turns targets into dual weights. Other targets often need the same one."""
        assert self._gram is not None
        if (key := (rows.tobytes(), penalties.tobytes())) not in self._inverses:
            matrix = self._gram[rows].take(rows, axis=1)
            matrix[np.diag_indices_from(matrix)] += penalties
            inverse = inv(matrix, assume_a="pos", overwrite_a=True, check_finite=False)
            ones = inverse.sum(axis=0)
            inverse -= np.outer(ones, ones / ones.sum())  # This fits the intercept.
            self._inverses[key] = inverse
        return self._inverses[key]

    def _primal(
        self, rows: Ints, weights: Floats, targets: Floats, penalty: float, folds: Ints | None
    ) -> Solution:
        def moments(some: Ints) -> tuple[Floats, Floats]:
            """Return the products of those rows, to which a column of ones is added."""
            width = self._x.shape[1] + 1
            square, cross = np.zeros((width, width), "f"), np.zeros((width, targets.shape[1]), "f")
            for part in np.array_split(some, 1 + len(some) // AT_ONCE):
                roots = np.sqrt(weights[part])[:, None]
                x = np.hstack([self._x[part] * roots, roots])
                square += x.T @ x
                cross += x.T @ (targets[part] * roots)
            return square, cross

        def solved(square: Floats, cross: Floats) -> Floats:
            square[np.diag_indices(len(square) - 1)] += penalty
            return cho_solve(cho_factor(square.T, overwrite_a=True), cross)

        (square, cross), found = moments(rows), np.zeros_like(targets)
        for fold in () if folds is None else np.unique(folds):
            left = rows[(folds == fold)[rows]]
            own_square, own_cross = moments(left if len(left) < len(rows) else left[:0])
            weight = solved(square - own_square, cross - own_cross)
            found[folds == fold] = self._x[folds == fold] @ weight[:-1] + weight[-1]
        return Solution(solved(square, cross)[:-1], found)
