"""Ridge regression that is fitted again and again on some of the same rows."""

import numpy as np
from scipy.linalg import solve

from cave.arrays import Bools, Floats, Ints
from cave_training.learners.folds import all_but


class Ridge:
    """Weighted ridge regression on `x` (n, D). With few rows, all fits share their products."""

    def __init__(self, x: Floats, weights: Floats, centred: bool = True) -> None:
        """If it is `centred`, it has an intercept. A penalty is relative to a row's square."""
        self._centred = centred
        self._x, self._weights = x, weights.astype(np.float32)
        self._square = max(float(np.einsum("nd,nd->n", x, x).mean()), 1e-6)
        self._gram = x @ x.T if len(x) <= x.shape[1] else None

    def fit(self, rows: Bools, targets: Floats, penalty: float) -> tuple[Floats, Floats]:
        """Return the weight (D, outputs) and intercept, fitted on and centred by only `rows`."""
        weights = self._weights[rows]
        every = self._weights * rows * self._centred / weights.sum()
        shares, roots = every[rows], np.sqrt(weights)[:, None]
        mean, usual = every @ self._x, every @ targets
        wanted = ((targets[rows] - usual) * roots).astype(np.float32)
        if self._gram is None:
            x = self._x[rows]
            x -= mean
            x *= roots
            weight = self._solved(x.T @ x, x.T @ wanted, penalty)
        else:
            gram = self._gram[np.ix_(rows, rows)]
            gram -= shares @ gram
            gram -= (gram @ shares)[:, None]
            duals = np.zeros((len(rows), targets.shape[1]), np.float32)
            duals[rows] = self._solved(gram * roots * roots.T, wanted, penalty) * roots
            weight = self._x.T @ duals - np.outer(mean, duals.sum(axis=0))
        return weight, usual - mean @ weight

    def held_out(self, rows: Bools, targets: Floats, folds: Ints, penalty: float) -> Floats:
        """Predict every row by a fit on those of `rows` that are outside its fold."""
        found = np.zeros(targets.shape, np.float32)
        for fold in np.unique(folds):
            weight, intercept = self.fit(rows & all_but(folds, fold), targets, penalty)
            found[folds == fold] = self._x[folds == fold] @ weight + intercept
        return found

    def _solved(self, matrix: Floats, wanted: Floats, penalty: float) -> Floats:
        matrix[np.diag_indices_from(matrix)] += penalty * self._square
        return np.asarray(solve(matrix, wanted, assume_a="pos", overwrite_a=True))
