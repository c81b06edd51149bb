"""`names.toml`, in which a bundle's owner renames parts and concepts. It has no checksum."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from cave.bundle.atlas import ClassAtlas, ConceptFacts
from cave.errors import BundleError, quoted
from cave.outputs.seal import BLANK, sealed
from cave.text import decode, parse_toml, version_fault

NAMES, NAMES_VERSION, LONGEST = "names.toml", 2, 80
PARTS = "parts"

_HEADER = f"""\
# To rename a part in every class, or one concept, delete the # before its line, change the name,
# and load the model again. GET /concepts/CLASS says what each of the names below rests on.
version = {NAMES_VERSION}  # {BLANK}
"""


@dataclass(frozen=True)
class Renames:
    """The owner's names. Keys are in lower case, and a concept's name outranks its part's."""

    parts: dict[str, str] = field(default_factory=dict)  # by the name that training gave
    concepts: dict[str, str] = field(default_factory=dict)  # by id

    def __bool__(self) -> bool:
        return bool(self.parts or self.concepts)

    def applied(self, page: ClassAtlas) -> ClassAtlas:
        page = page.as_trained
        concepts = [self._named(page, index) for index in range(len(page.concepts))]
        return page if concepts == page.concepts else replace(page, concepts=concepts, trained=page)

    def within(self, pages: Sequence[ClassAtlas]) -> "Renames":
        """Return only the renames of parts and concepts that the `pages` have."""
        parts = {part.casefold() for part in _parts(pages)}
        ids = {key.casefold() for page in pages for key in _ids(page)}
        return Renames(
            {key: name for key, name in self.parts.items() if key in parts},
            {key: name for key, name in self.concepts.items() if key in ids},
        )

    def file(self, pages: Sequence[ClassAtlas]) -> bytes:
        """Return `names.toml`: a commented line for each name, then the owner's entries."""
        pages = [page.as_trained for page in pages]
        blocks = [_lines({part: part for part in _parts(pages)}, f"# {PARTS}.")]
        blocks += [_lines(dict(zip(_ids(p), p.names, strict=True)), "# ") for p in pages]
        own = _lines(self.parts, f"{PARTS}.") + _lines(self.concepts, "")
        return sealed("\n".join([_HEADER, *blocks]).encode()) + f"\n{own}".encode() * bool(own)

    def _named(self, page: ClassAtlas, index: int) -> ConceptFacts:
        facts, old = page.concepts[index], page.concepts[index].group
        name = part = self.concepts.get(f"{page.name}/{index}".casefold())
        if name in (None, facts.name):
            if (part := self.parts.get(old.casefold(), old)) == old:
                return facts
            if facts.name.startswith(f"{old} ("):  # "part 3 (red)" becomes "red wing"
                colour = facts.name.removeprefix(old).strip(" ()")
                name = part if colour in part.casefold() else f"{colour} {part}"
            else:
                name = facts.name.replace(old, part) if old in facts.name else part
        changes = {"name": name, "part": part, "plural": None, "named_by": "owner"}
        return facts.model_copy(update=changes)


def tidied(name: object) -> str:
    """Return `name` with single spaces, or "" if it is not a valid name."""
    text = " ".join(name.split()) if isinstance(name, str) else ""
    return text if len(text) <= LONGEST and not any(c < " " or c == "\x7f" for c in text) else ""


def read_names_file(folder: Path) -> bytes | None:
    try:
        return (folder / NAMES).read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise BundleError(f"cannot read {folder / NAMES}: {error.strerror}") from None


def read_renames(folder: Path, pages: Sequence[ClassAtlas] = ()) -> Renames:
    """Read the owner's renames. If there are `pages`, each entry must name something in them."""
    path, raw = folder / NAMES, read_names_file(folder) or b""
    try:
        entries = parse_toml(decode(raw))
    except UnicodeError as error:
        raise BundleError(f"{path}: {error}") from None
    except ValueError as error:
        raise BundleError(f'{path}: {error}; each line reads "car/7" = "grille"') from None
    if fault := version_fault(entries.pop("version", NAMES_VERSION), NAMES_VERSION):
        raise BundleError(f"{path} {fault}")
    if not isinstance(parts := entries.pop(PARTS, {}), dict):
        raise BundleError(f'{path}: a part\'s line reads {PARTS}."part 3" = "wing"')
    for key, name in (parts | entries).items():
        if not tidied(name):
            raise BundleError(f"{path}: {quoted(key)} needs a name of 1 to {LONGEST} characters")
    found = Renames(*({k.casefold(): tidied(v) for k, v in e.items()} for e in (parts, entries)))
    known = found.within(pages) if pages else found
    for key in found.parts.keys() - known.parts.keys():
        raise BundleError(f"{path}: training named no part {quoted(key)}")
    for key in found.concepts.keys() - known.concepts.keys():
        raise BundleError(
            f"{path}: there is no concept {quoted(key)}; "
            f"ids run from {quoted(_ids(pages[0])[0])} to {quoted(_ids(pages[-1])[-1])}"
        )
    return found


def _ids(page: ClassAtlas) -> list[str]:
    return [f"{page.name}/{index}" for index in range(len(page.concepts))]


def _parts(pages: Sequence[ClassAtlas]) -> list[str]:
    return list(dict.fromkeys(facts.group for page in pages for facts in page.as_trained.concepts))


def _lines(entries: dict[str, str], prefix: str) -> str:
    return "".join(f"{prefix}{_text(key)} = {_text(name)}\n" for key, name in entries.items())


def _text(value: str) -> str:
    return json.dumps(value, ensure_ascii=False)
