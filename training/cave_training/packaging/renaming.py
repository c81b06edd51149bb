"""The owner's names: what one refers to, and where each goes when the concepts change."""

from collections.abc import Sequence

import numpy as np

from cave.bundle.atlas import ClassAtlas
from cave.bundle.names import LONGEST, Renames, tidied
from cave.bundle.reading import Bundle
from cave.errors import OptionError, quoted
from cave.head.base import Head
from cave.progress import say

SAME = 0.7  # A new part takes the name of an old one if their cosine is above this.
MOST_LISTED = 20


def with_name(renames: Renames, pages: Sequence[ClassAtlas], key: str, text: str) -> Renames:
    """Add a name for `key`: a concept's id, a part's id, or a part's current or trained name."""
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
    """Return the entries that `key` stands for, with empty names."""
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
    """Split `PART=TEXT` in two, allowing for a class name that contains an equals sign."""
    pairs = [(entry[:n], entry[n + 1 :]) for n, letter in enumerate(entry) if letter == "="]
    if not pairs:
        raise OptionError(f"--name takes PART=TEXT, such as 'part 3=wing', not {quoted(entry)}")
    return next((pair for pair in pairs if referred_to(renames, pages, pair[0])), pairs[0])


def carried(old: Bundle, head: Head, pages: Sequence[ClassAtlas]) -> Renames:
    """Carry the owner's names over to the concepts of `head` that resemble the old ones."""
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
