"""The places at which the research package extends training.

They are found by name when first used, so that training's code depends on none of that package's.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from cave.arrays import Bools


def published_readers() -> Sequence[Callable[..., Any]]:
    """Return the readers of the paper's data sets, which are like those in `data/formats`."""
    return resolve_name("cave_research.datasets:READERS")


def read_pascal_part(path: Path, item: Any) -> tuple[Bools | None, list[tuple[str, Bools]]]:
    """Return an object's outline and its named parts, from one of Pascal-Part's files."""
    return resolve_name("cave_research.datasets.pascal_part:read_masks")(path, item)


def study_class() -> Callable[..., Any]:
    """Return the class that carries out `evaluation.study.Study`."""
    return resolve_name("cave_research.study:PaperStudy")
