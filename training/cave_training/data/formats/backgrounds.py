"""Folders of photos that show none of the classes, given beside any data set."""

from pathlib import Path

from cave.photos.walking import real
from cave_training.data.formats.listing import row, split_of_path
from cave_training.data.formats.tree import Tree
from cave_training.data.table import Row
from cave_training.errors import DataError


def background_rows(folder: Path, split: str) -> list[Row]:
    """Return a row for each photo in `folder`, in `split` unless a subfolder names another."""
    if not (photos := Tree(root := real(folder)).photos):
        fault = "holds no photo" if folder.is_dir() else "is not a folder"
        raise DataError(f"--background {folder} {fault}")
    return [
        row(
            photo,
            "",
            {"image": photo, "split": split_of_path(photo, root) or split, "kind": root.name},
        )
        for photo in photos
    ]
