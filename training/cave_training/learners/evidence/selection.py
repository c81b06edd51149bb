"""Compare gates and choose the readout's settings, on folds that neither has seen."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from cave.arrays import Bools, Floats, Ints
from cave_training.learners.evidence.features import Channels
from cave_training.learners.evidence.readout import Moments

LEAST_GAIN = 0.005  # in the mean probability of the right class; less may be chance
# The class token sees the surroundings, which folds from one place reward, so it must gain more.
LEAST_FOR_CONTEXT = 0.015
ALTERED = 0.3  # the weight of a view that is not the plain one


class Settings(NamedTuple):
    """The ridge, and how much each kind of channel counts beside the last block's."""

    ridge: float = 0.4
    colour: float = 1
    texture: float = 1
    context: float = 0

    def penalties(self, channels: Channels) -> Floats:
        values = np.zeros(channels.context.stop, np.float32)
        for name, place in channels._asdict().items():
            weight = getattr(self, name, 1)
            values[place] = weight and self.ridge / weight**2
        return values


# These alternatives to the default settings are tried in this order.
OTHERS = {"context": (1, 2), "ridge": (0.15, 1), "texture": (0.4, 2), "colour": (0.4, 2.5)}


class Trial:
    """A cross-validation of gates. `pooled` is (views, gates, C), and gate n did not see fold n."""

    def __init__(
        self, pooled: Floats, labels: Ints, folds: Ints, plain: Bools, channels: Channels
    ) -> None:
        self.pooled, self._labels, self._plain, self._channels = pooled, labels, plain, channels
        self._tests = [(folds == n, pooled[folds == n, n]) for n in np.unique(folds)]
        self._moments = [
            Moments.of(pooled[folds != n, n], labels[folds != n], labels.max() + 1)
            for n in np.unique(folds)
        ]

    @cached_property
    def plainly(self) -> float:
        return self.quality(Settings())

    def quality(self, settings: Settings) -> float:
        """Return the class-balanced mean probability of the right class, a steadier accuracy."""
        labels, scores = self._labels, np.zeros((len(self._labels), self._labels.max() + 1))
        for moments, (rows, pooled) in zip(self._moments, self._tests, strict=True):
            weights = moments.solved(settings.penalties(self._channels))
            scores[rows] = pooled @ weights["readout"].T + weights["bias"]
        balance = np.where(self._plain, 1, ALTERED) / np.bincount(labels)[labels]

        def logs(sharpness: float) -> Floats:
            return log_softmax(np.exp(sharpness) * scores, axis=1)[np.arange(len(labels)), labels]

        best = minimize_scalar(lambda s: -balance @ logs(s), bounds=(0, 6), options={"xatol": 0.02})
        return float(np.average(np.exp(logs(best.x)), weights=balance))


def best_settings(trial: Trial) -> Settings:
    """Choose the settings one by one. A default stands unless it is beaten by more than chance."""
    settings, best = Settings(), trial.plainly
    for name, values in OTHERS.items():
        others = [settings._replace(**{name: value}) for value in values]
        found, other = max((trial.quality(other), other) for other in others)
        if found > best + (LEAST_FOR_CONTEXT if name == "context" else LEAST_GAIN):
            settings, best = other, found
    return settings
