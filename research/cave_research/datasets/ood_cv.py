"""OOD-CV: the release with Pascal3D+'s records, and the challenge's with `labels.csv`."""

import math
from dataclasses import replace
from pathlib import Path

from cave.photos.walking import visible
from cave_research.datasets.records import ANGLES, degrees, read_record
from cave_training.data.dataset import TEST, TRAIN
from cave_training.data.formats.listing import Listing, lines, photo_named, row
from cave_training.data.formats.sheets import read_table
from cave_training.data.source import Source


def read(root: Path, source: Source) -> Listing | None:
    if not ((root / "lists").is_dir() and any(root.glob("annotations/*/*.mat"))):
        return None
    listing, seen = Listing("OOD-CV", root), set()
    lists = [path for path in visible(root / "lists") if path.suffix == ".txt"]
    # A class's "all" repeats its other lists, so it comes last and gives only what they lack.
    for path in sorted(lists, key=lambda path: path.stem.endswith("_all")):
        name, _, nuisance = path.stem.partition("_")
        if not nuisance or name == "TrainSet":
            listing.note("lists are not of a class's test objects, and were left out", path.name)
            continue
        if source.subset not in (None, nuisance):
            continue
        shared = {"class": name, "split": TEST, "nuisance": nuisance, "subset": nuisance}
        for number, words in enumerate(lines(path), 1):
            file = root / "annotations" / name / f"{words[0]}.mat"
            with listing.reading(file, f"for line {number} of {path.name}"):
                objects, index = read_record(file), int(words[1])
                if not 0 <= index < len(objects):
                    cause = f"{file.name} has no object {index}, counting from 0"
                    raise row(path, f"line {number}", {}).error(cause)
                if (key := (name, words[0], index)) in seen:
                    if nuisance != "all":
                        listing.note("objects are in a second list, and count only in the first")
                    continue
                seen.add(key)
                photo = {"image": photo_named(root / "images" / name, words[0])}
                listing.objects.append(row(path, f"line {number}", objects[index] | shared | photo))
    return listing


def read_challenge(root: Path, source: Source) -> Listing | None:
    parts = [root / "train", root / "iid_test", *visible(root / "nuisances")]
    parts = [part for part in parts if (part / "labels.csv").is_file()]
    if not parts:
        return None
    listing = Listing("OOD-CV challenge", root)
    for part in parts:
        shared = {"split": TRAIN if part.name == TRAIN else TEST, "subset": part.name}
        for entry in read_table(part / "labels.csv", ["imgs", "labels"], listing):
            with listing.reading(entry.file, entry.place):
                name = entry.text("labels")
                cells = {"image": str(photo_named(part / "Images" / name, entry.text("imgs")))}
                for angle in ANGLES:
                    for radians in entry.numbers(angle) or ():
                        if abs(radians) > 2.01 * math.pi:
                            raise entry.error(
                                f"{angle} is {radians:g}, but this release has radians"
                            )
                        cells[angle] = str(degrees(angle, radians))
                cells |= shared | {"class": name, "nuisance": part.name}
                listing.objects.append(replace(entry, cells=cells))
    return listing
