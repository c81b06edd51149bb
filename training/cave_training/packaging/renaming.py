"""The owner's names: what one refers to, and where each goes when the concepts change."""

from collections.abc import Sequence

import numpy as np

from cave.bundle.atlas import ClassAtlas
from cave.bundle.names import LONGEST, Renames, tidied
from cave.bundle.reading import Bundle
from cave.errors import OptionError, quoted
from cave.head.base import Head
from cave.progress import say

SAME = 0.7  # by cosine: a new part that is so near to an old one takes its name
MOST_LISTED = 20


def with_name(renames: Renames, pages: Sequence[ClassAtlas], key: str, text: str) -> Renames:
    """`key` is a concept's id, a part's id, or a part as it is called now or was by training."""
    if not (name := tidied(text)):
        raise OptionError(f"{quoted(key)} needs a name of 1 to {LONGEST} characters")
    if not (found := referred_to(renames, pages, key)):
        parts = list(dict.fromkeys(c.group for p in pages for c in renames.applied(p).concepts))
        raise OptionError(
            f"the model has no part or concept {quoted(key)}: give an id such as "
            f"{quoted(f'{pages[0].name}/0')}, or one of {', '.join(parts[:MOST_LISTED])}"
        )
    return Renames(
        renames.parts | dict.fromkeys(found.parts, name),
        renames.concepts | dict.fromkeys(found.concepts, name),
    )


def referred_to(renames: Renames, pages: Sequence[ClassAtlas], key: str) -> Renames:
    """The entries that `key` stands for, with no names."""
    key, now, before = " ".join(key.split()).casefold(), Renames(), Renames()
    for page in pages:
        pairs = zip(page.as_trained.concepts, renames.applied(page).concepts, strict=True)
        for index, (trained, facts) in enumerate(pairs):
            concept, part = f"{page.name}/{index}".casefold(), trained.group.casefold()
            called = facts.group.casefold()
            if key in (concept, f"{page.name.casefold()}/{called}") or (
                key == called and concept in renames.concepts
            ):
                now.concepts[concept] = ""
            elif key in (called, part):
                (now if key == called else before).parts[part] = ""
    return now or before


def split(renames: Renames, pages: Sequence[ClassAtlas], entry: str) -> tuple[str, str]:
    """Of `PART=TEXT`. A class's name may hold an equals sign too."""
    pairs = [(entry[:n], entry[n + 1 :]) for n, letter in enumerate(entry) if letter == "="]
    if not pairs:
        raise OptionError(f"--name takes PART=TEXT, such as 'part 3=wing', not {quoted(entry)}")
    return next((pair for pair in pairs if referred_to(renames, pages, pair[0])), pairs[0])


def carried(old: Bundle, head: Head, pages: Sequence[ClassAtlas]) -> Renames:
    """Each of `head`'s concepts is called what the owner called the old one that it is like."""
    own, found = old.atlas.renames, Renames()
    for label, (before, page) in enumerate(zip(old.atlas, pages, strict=True)):
        cosines = head.concepts(label) @ old.head.concepts(label).T
        for index in np.flatnonzero(cosines.max(axis=1) > SAME):
            was = int(cosines[index].argmax())
            if name := own.concepts.get(f"{before.name}/{was}".casefold()):
                found.concepts[f"{page.name}/{index}".casefold()] = name
            if name := own.parts.get(before.as_trained.concepts[was].group.casefold()):
                found.parts[page.concepts[index].group.casefold()] = name
    kept = {*found.parts.values(), *found.concepts.values()}
    if lost := {*own.parts.values(), *own.concepts.values()} - kept:
        say(f"No new concept is like those that you named {', '.join(sorted(lost))}.")
    return found
