"""Answer each sampled object as its fold would, with the served head and a linear classifier."""

from collections.abc import Sequence

import numpy as np

from cave.arrays import Floats, Ints, Weights
from cave.head.gated import GatedHead
from cave.progress import track
from cave_training.learners.base import Validation
from cave_training.learners.evidence.backdrop import rim
from cave_training.learners.evidence.sample import Sample
from cave_training.learners.linear import fit_linear


def validate(
    classes: list[str],
    weights: Sequence[Weights],
    sample: Sample,
    grid: tuple[int, int],
    every: tuple[Ints, Ints, Ints, Floats],
) -> Validation:
    """Test each fold's `weights`. `every` has all objects' labels, groups, folds and summaries."""
    (labels, groups, folds, summaries), count = every, len(classes)
    anywhere = np.ones((count, sample.cells.shape[2]), np.float32)  # concepts change no logit
    heads = [GatedHead(classes, anywhere, np.arange(count), weights=own) for own in weights]
    logits, scores, border, tested = [], [], [], sample.owners[sample.plain]
    for view in track(np.flatnonzero(sample.plain).tolist(), "Calibrating"):
        features, counted = sample.cells_of(view).T.reshape(-1, *grid), sample.counted[view]
        match = heads[folds[sample.owners[view]]].match(features, counted.reshape(grid))
        logits.append(match.logits)
        scores.append(match.recognition)
        if match.logits.any():
            border.append(match.payments[rim(match.counted)].sum() / match.logits.max())
    baseline, own = linear_by_fold(summaries, labels, folds, count), labels[tested] < count
    return Validation(
        labels[tested[own]],
        np.array(logits)[own],
        np.array(scores)[own],
        np.array(scores)[~own],
        baseline[tested[own]],
        float(np.mean(border or 0)),
        [len(np.unique(groups[labels == label])) for label in range(count)],
        {"folds": len(weights)},
        groups[tested[own]],
    )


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
