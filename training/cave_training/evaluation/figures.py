"""Figures with their 95% intervals, and the collection of them that an evaluation fills."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, Field
from scipy.stats import bootstrap, norm

from cave.arrays import Bools, Floats, Ints

RESAMPLES, BINS = 1000, 10
FOLDS = "folds"  # the condition of a cross-validated figure


class Figure(BaseModel):
    value: float
    n: int
    low: float | None = None
    high: float | None = None
    percent: bool = False
    # Where `n` counts subjects, these are the photos that count for the share, and all photos.
    photos: tuple[int, int] | None = Field(None, exclude_if=lambda counts: counts is None)

    def counts(self) -> str:
        if not self.photos:
            return f"n={self.n}"
        hits, photos = self.photos
        return f"{hits} of {photos} photos" + f", of {self.n} subjects" * (self.n != photos)

    def text(self, value: float | None = None) -> str:
        value = self.value if value is None else value
        if self.percent:
            return f"{value:.1%}"
        # A value near zero in a wide interval is noise, and needs no more digits.
        size = max(abs(value), abs(self.low or 0), abs(self.high or 0))
        return f"{value:.1e}" if 0 < size < 0.001 else f"{value:z.3f}"

    def interval(self) -> str:
        if self.low is None or self.high is None:
            return ""
        return f"{self.text(self.low)} to {self.text(self.high)}"


def figure_lines(figures: Mapping[str, Any]) -> Iterator[str]:
    for name, entry in figures.items():
        figure = Figure.model_validate(entry)
        about = ", ".join(filter(None, (figure.interval(), figure.counts())))
        yield f"{name:<42}{figure.text():>8}  ({about})"


def folds_of(figures: Mapping[str, Any]) -> dict[str, Any]:
    return {name: figure for name, figure in figures.items() if name.endswith(f".{FOLDS}")}


@dataclass
class Results:
    figures: dict[str, Figure] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)  # what was not measured, and why
    notes: list[str] = field(default_factory=list)


def proportion(hits: ArrayLike, groups: Ints | None = None) -> Figure:
    """Return the share of hits with Wilson's interval, which counts any `groups` as cases."""
    flags, z = np.asarray(hits, bool), norm.ppf(0.975)
    share, n = float(flags.mean()), len(flags if groups is None else np.unique(groups))
    middle = (share + z**2 / (2 * n)) / (1 + z**2 / n)
    reach = z * (share * (1 - share) / n + z**2 / (4 * n**2)) ** 0.5 / (1 + z**2 / n)
    low, high = middle - reach if share > 0 else 0, middle + reach if share < 1 else 1
    photos = None if groups is None else (int(flags.sum()), len(flags))
    return Figure(value=share, n=n, low=low, high=high, percent=True, photos=photos)


def average(values: ArrayLike, percent: bool = False) -> Figure:
    numbers = np.asarray(values, float)
    return resampled(lambda rows: float(numbers[rows].mean()), len(numbers), percent)


def resampled(statistic: Callable[[Ints], float], n: int, percent: bool = False) -> Figure:
    """Return `statistic` of all n rows, with a percentile bootstrap interval."""
    figure = Figure(value=statistic(np.arange(n)), n=n, percent=percent)
    if n > 1:
        rows, seed = (np.arange(n),), np.random.default_rng(0)
        result = bootstrap(
            rows, statistic, n_resamples=RESAMPLES, vectorized=False, method="percentile", rng=seed
        )
        figure.low, figure.high = map(float, result.confidence_interval)
    return figure


def reliability(confidences: Floats, right: Bools) -> tuple[Ints, Floats, Floats]:
    """Return the count, summed confidence and number right in each of ten bins of confidence."""
    bins = np.minimum((confidences * BINS).astype(int), BINS - 1)
    return (
        np.bincount(bins, minlength=BINS),
        np.bincount(bins, confidences, BINS).astype(float),
        np.bincount(bins, right, BINS).astype(float),
    )


def calibration_error(confidences: Floats, right: Bools) -> float:
    """Return the expected calibration error, the mean gap between confidence and accuracy."""
    _, claimed, earned = reliability(confidences, right)
    return float(np.abs(claimed - earned).sum() / len(right))


def markdown(rows: list[list[str]]) -> str:
    escaped = [[" ".join(cell.split()).replace("|", "\\|") for cell in row] for row in rows]
    lines = [escaped[0], ["---"] * len(rows[0]), *escaped[1:]]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
