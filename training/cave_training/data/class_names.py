"""Apply the user's choices of classes and splits, and find class names that are ambiguous."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from cave.errors import OptionError, quoted
from cave_training.data.formats.listing import Listing, split_in, split_of_folder
from cave_training.data.formats.mask_files import is_mask_folder
from cave_training.data.source import Source
from cave_training.data.table import Ambiguity, Row, flag

_MISSING = re.compile(
    r"n/?a|nan|null|nil|none|[-?]+|unknown|undefined|missing|tbd|to ?do|no ?(label|class)|"
    r"un(label+ed|sorted|classified|categori[sz]ed|assigned)|to ?(sort|label)|new folder.*"
)
# Read as Windows-1252, another code page gives runs of accents, or symbols among them.
_GARBLED = re.compile(r"[\xa1-\xff]{3}|[ƒ‚†‡ˆ‰¤¦¨¬¯¸]|[—•¢¥¹³¼¾¿][\xa1-\xff]|[\xc0-\xff][¹³¼¾¿]")
_SMALL_COPIES = re.compile(r"_*(thumbs?|thumbnails?|previews?)")


def choose(listing: Listing, source: Source) -> None:
    """Apply `--relabel` and `--splits` to the rows, and add a problem for each ambiguity left."""
    there, splits = {each.text("class") for each in listing.objects}, source.pairs("splits")
    labels = dict[str, str]()
    for old, new in source.pairs("relabel").items():
        alike = [name for name in there if name.casefold() == old.casefold()]
        if not alike:
            raise OptionError(f"--relabel names {quoted(old)}, and the data has no such class")
        labels |= dict.fromkeys([old] if old in there else alike, new)
    rows = []
    for each in listing.objects:
        told = {"class": labels.get(each.text("class"))}
        told["split"] = splits.get(each.text("split").casefold())
        if told["class"] == "":
            listing.note("rows were left out by --relabel", each.text("class"))
        else:
            rows.append(replace(each, cells=each.cells | {k: v for k, v in told.items() if v}))
    listing.objects = rows
    firsts = {each.text("class"): each for each in reversed(rows) if each.text("class")}
    settled = {name.casefold() for name in labels.values()}
    if source.layout not in ("folders", "leaves"):  # These declare every folder a class.
        open_ = {name: firsts[name] for name in sorted(firsts) if name.casefold() not in settled}
        listing.problems += _ambiguities(open_, set(firsts), "folders" in listing.layout)
        listing.problems += _small_copies(listing)


def _ambiguities(
    names: dict[str, Row], classes: set[str], are_folders: bool
) -> Iterator[Ambiguity]:
    splits, alike = {split_in(name) for name in classes} - {None}, defaultdict(list)
    for name in sorted(classes):
        alike[_plain(name)].append(name)
    plain = {key: own[0] for key, own in alike.items()}
    for name, first in names.items():
        keep, drop = flag("relabel", f"{name}={name}"), flag("relabel", f"{name}=")
        start = f"the class {quoted(name)}, as in {first.problem('').removesuffix(': ')},"
        end = f"keep it with {keep}, or leave it out with {drop}"
        pieces = re.findall(r"[^\s,;|+&/\[\]'\"]+", name)
        missing = _MISSING.fullmatch(re.sub(r"[\s_]+", " ", name.lower()).strip())
        rest = " ".join(word for word in _plain(name).split() if not split_of_folder(word))
        if missing or (name == "-1" and "0" in classes):
            yield Ambiguity(f"{start} looks like a missing label: {end}")
        elif are_folders and (split := split_in(name)) and (len(splits) > 1 or rest in plain):
            remedy = flag("splits", f"{name}={split}")
            if rest and not _has_folders(first, name):  # It is one class's part of a split.
                remedy += " " + flag("relabel", f"{name}={plain.get(rest, rest)}")
            yield Ambiguity(f"{start} looks like a split: add {remedy}, or keep it with {keep}")
        elif _GARBLED.search(name):
            yield Ambiguity(
                f"{start} looks garbled, as if it were in another encoding: save the labels as "
                f"UTF-8, or keep it with {keep}"
            )
        elif are_folders and is_mask_folder(name, Path(first.text("image"))):
            yield Ambiguity(f"{start} looks like masks, but no photo has their names: {end}")
        elif (
            not are_folders
            and len(pieces) > 1
            and (set(pieces) <= classes or re.search(r"[|;]|^\[", name))
        ):
            choice = flag("relabel", f"{name}={pieces[0]}")
            yield Ambiguity(
                f"{start} looks like several, and a photo has one: pick it with {choice}, {end}"
            )
        elif (other := alike[_plain(name)][0]).casefold() != name.casefold():
            join = flag("relabel", f"{name}={other}")
            yield Ambiguity(
                f"{start} looks like {quoted(other)}: join them with {join}, or keep it with {keep}"
            )


def _has_folders(row: Row, name: str) -> bool:
    return Path(row.text("image")).parent.name != name


def _plain(name: str) -> str:
    """Normalise a class name, so that 1, 01 and 1.0 match, as do red_apple and red apple."""
    if number := re.fullmatch(r"0*(\d+)(\.0+)?", name):
        return number[1]
    return re.sub(r"(?<=\w)[\s_-]+(?=\w)", " ", name.casefold())


def _small_copies(listing: Listing) -> Iterator[Ambiguity]:
    """Flag folders that may hold thumbnails: named so, or repeating their parent's file names."""
    if "folders" not in listing.layout:
        return
    files = defaultdict(set)
    for each in listing.objects:
        path = Path(each.text("image")).relative_to(listing.root)
        files[path.parent].add(path.name)
    names = {name for f in files for name in f.parts if _SMALL_COPIES.fullmatch(name.lower())}
    names |= {
        f.name for f, own in files.items() if f.parts[1:] and own <= files.get(f.parent, set())
    }
    for name in sorted(names):
        yield Ambiguity(
            f"the folder {quoted(name)} may hold small copies of the photos: leave it out with "
            f"{flag('ignore', name)}, or read it with --layout folders"
        )
