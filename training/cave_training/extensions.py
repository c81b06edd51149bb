"""The two places at which the research package extends training.

They are found by name when first used, so that training's code depends on none of that package's.
"""

from collections.abc import Callable, Sequence
from pkgutil import resolve_name
from typing import Any


def published_readers() -> Sequence[Callable[..., Any]]:
    """Return the readers of the paper's data sets, which are like those in `data/formats`."""
    return resolve_name("cave_research.datasets:READERS")


def study_class() -> Callable[..., Any]:
    """Return the class that carries out `evaluation.study.Study`."""
    return resolve_name("cave_research.study:PaperStudy")
