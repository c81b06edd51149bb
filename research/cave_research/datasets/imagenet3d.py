"""ImageNet3D, whose annotations are pickles."""

import pickle
import re
import zipfile
from pathlib import Path
from typing import Any

from numpy.lib import format as npy

from cave.photos.walking import visible
from cave_research.datasets.records import ANGLES, camera, degrees, number
from cave_training.data.formats.listing import Listing, corners, lines, photo_named, row
from cave_training.data.source import Source

_LIST = re.compile(r"(.+)_imagenet_(train|val|test)\.txt")
_ALLOWED = {
    ("numpy", "ndarray"),
    ("numpy", "dtype"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy._core.multiarray", "scalar"),
    ("_codecs", "encode"),
}


def read(root: Path, source: Source) -> Listing | None:
    lists = [(path, m) for path in visible(root / "lists") if (m := _LIST.fullmatch(path.name))]
    if not (lists and any(root.glob("annotations/*/*.npz"))):
        return None
    listing = Listing("ImageNet3D", root)
    for path, match in lists:
        name, split = match.groups()
        for stem, *_ in lines(path):
            file = root / "annotations" / name / f"{stem}.npz"
            shared = {"image": photo_named(root / "images" / name, stem), "split": split}
            with listing.reading(file):
                for index, entry in enumerate(_annotations(file), 1):
                    cells = shared | {"class": name} | corners(*entry["bbox"])
                    if (
                        number(entry, "ignore")
                        or entry.get("object_status") == "status_bad"
                        or entry.get("class", name) != name
                    ):
                        listing.note("objects marked as bad, or of another class, are ignored")
                        listing.ignored.append(row(file, f"object {index}", cells))
                        continue
                    if (number(entry, "distance") or 0) > 0:
                        cells |= {a: degrees(a, entry[a]) for a in ANGLES} | camera(entry)
                    listing.objects.append(row(file, f"object {index}", cells))
    return listing


class _PlainUnpickler(pickle.Unpickler):
    """An unpickler that only rebuilds arrays, since a pickle can name any function to call."""

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core.", "numpy._core.")
        if (module, name) not in _ALLOWED:
            raise pickle.UnpicklingError(f"it would run {module}.{name}")
        return super().find_class(module, name)


def _annotations(path: Path) -> list[dict[str, Any]]:
    with zipfile.ZipFile(path) as archive, archive.open("annotations.npy") as file:
        major, _ = npy.read_magic(file)
        read_header = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
        shape, _, _ = read_header(file)
        return [] if 0 in shape else list(_PlainUnpickler(file).load().ravel())
