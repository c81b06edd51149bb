"""Train a CAVE model on your own photos, and measure, audit and edit it.

>>> model = cave_training.train("photos/", out="mine", poses="none")
>>> print(cave_training.evaluate(model, "tests/"))
"""

from cave.progress import Progress
from cave_training.api import audit, compare, edit, evaluate, train

__all__ = ["Progress", "audit", "compare", "edit", "evaluate", "train"]
