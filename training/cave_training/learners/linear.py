"""The classifier that a model is compared with: logistic regression on the pooled backbone."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from cave.arrays import Floats, Ints, Weights


def fit_linear(pooled: Floats, labels: Ints, classes: int) -> Weights | None:
    """Fit a `weight` and `bias` for unscaled `pooled` (n, C). Give None if a class has no row."""
    if not 1 < classes == len(set(labels.tolist())):
        return None
    mean, scale = pooled.mean(axis=0), pooled.std(axis=0) + 1e-3
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fitted = LogisticRegression(C=0.1, max_iter=500).fit((pooled - mean) / scale, labels)
    weight, bias = fitted.coef_ / scale, fitted.intercept_ - fitted.coef_ @ (mean / scale)
    if len(weight) == 1:  # For two classes, scikit-learn gives only the second one's log-odds.
        weight, bias = np.vstack([-weight, weight]), np.append(-bias, bias)
    return {"weight": weight.astype(np.float32), "bias": bias.astype(np.float32)}


def linear_by_fold(summaries: Floats, labels: Ints, folds: Ints, classes: int) -> Ints:
    """Return the linear classifier's answers, each from a fit to the other folds, or else -1."""
    answers = np.full(len(labels), -1)
    for fold in np.unique(folds):
        fitted = (labels < classes) & (folds != fold)
        present, numbers = np.unique(labels[fitted], return_inverse=True)
        if linear := fit_linear(summaries[fitted], numbers, len(present)):
            found = summaries[folds == fold] @ linear["weight"].T + linear["bias"]
            answers[folds == fold] = present[found.argmax(axis=1)]
    return answers
