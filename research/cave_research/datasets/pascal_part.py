"""Pascal-Part's masks, which come as a MATLAB file for each photo."""

import re
from pathlib import Path

import numpy as np
from scipy.io import loadmat

from cave.arrays import Bools
from cave.errors import quoted
from cave_research.datasets.records import as_list
from cave_training.data.dataset import Object
from cave_training.data.masks import check_size, filled_box
from cave_training.errors import DataError

PART_CLASSES = {"table": "diningtable"}  # Pascal-Part spells this class in its own way.
MIN_OVERLAP = 0.4
# Pascal-Part tells left from right and front from back in its names, and numbers the rest.
_PASCAL_NAMES = {
    "[fb]wheel": "wheel",
    "[fb]liplate": "licence plate",
    "(left|right)mirror": "mirror",
    "[lr]wing": "wing",
    "stern": "tail",
    "chainwheel": "chain wheel",
    "[ch]?roofside": "roof",
    ".*side": "",
}


def read_masks(path: Path, item: Object) -> tuple[Bools | None, list[tuple[str, Bools]]]:
    """Return the outline and parts of the file's object of this class that best fits the box."""
    try:
        objects = loadmat(path, simplify_cells=True)["anno"]["objects"]
    except Exception as error:  # SciPy reports a damaged file in many ways
        raise DataError(f"{path} is not a Pascal-Part annotation: {quoted(error)}") from error
    best, most, box = None, MIN_OVERLAP, filled_box(item, item.box)
    for entry in as_list(objects):
        check_size(path, entry["mask"], item)
        bounds = np.outer(*(_filled(entry["mask"].any(axis=axis)) for axis in (1, 0)))
        # Bounds alone confuse a half-hidden object with the one in front of it.
        inside = box[entry["mask"] > 0].sum() / max((entry["mask"] > 0).sum(), 1)
        overlap = inside * (bounds & box).sum() / (bounds | box).sum()
        if item.label in (entry["class"], PART_CLASSES.get(entry["class"])) and overlap > most:
            best, most = entry, overlap
    if best is None:
        return None, []
    parts = [(_plain(str(part["part_name"])), part["mask"] > 0) for part in as_list(best["parts"])]
    return best["mask"] > 0, parts


def _plain(name: str) -> str:
    name = re.sub(r"_\d+$", "", name)
    return next((plain for key, plain in _PASCAL_NAMES.items() if re.fullmatch(key, name)), name)


def _filled(line: Bools) -> Bools:
    return np.maximum.accumulate(line) & np.maximum.accumulate(line[::-1])[::-1]
