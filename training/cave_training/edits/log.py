"""The owner's edits, as a plain file. It names photos and places, so it outlasts a model."""

import re
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from cave.errors import describe
from cave.text import decode
from cave_training.errors import DataError

# Version 1 lacks these fields, so they are written only when they have a value.
Added = Annotated[str | None, Field(exclude_if=lambda value: value is None)]
_LAST_COMMA = re.compile(r",(?=\s*\]\s*\}\s*$)")  # It is left when the last line is deleted.


class _Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Shot(_Entry):
    """A reference to an object in a photo, which is found by the photo's hash and the box."""

    path: str  # only for people to read
    sha256: str = Field(pattern="^[0-9a-f]{64}$")
    box: tuple[int, int, int, int]

    @property
    def name(self) -> str:
        return PureWindowsPath(self.path).name or f"photo {self.sha256[:8]}"


class Place(_Entry):
    photo: Shot
    x: int
    y: int


class Name(_Entry):
    do: Literal["name"]
    part: str
    text: str
    only: Added = None  # a class
    seen: tuple[Place, ...] = ()  # places that identify the same part in another model
    model: Added = None  # whose part it is, if not the log's


class Switch(_Entry):
    do: Literal["off", "on"]
    part: str
    only: str | None = None
    seen: tuple[Place, ...] = ()
    model: Added = None


class Point(Place):
    do: Literal["point"]
    text: str


class Mend(Place):
    """What is at the place is left out of every outline, or taken into every outline."""

    do: Literal["avoid", "include"]


class Defect(Place):
    do: Literal["defect"]
    label: str


class Turn(_Entry):
    do: Literal["turn"]
    photo: Shot
    azimuth: float = Field(ge=0, lt=360)


class Label(_Entry):
    do: Literal["label"]
    photo: Shot
    label: str


class Use(_Entry):
    do: Literal["exclude", "restore", "forget"]  # The last takes back a lesson.
    photo: Shot


class Add(_Entry):
    do: Literal["add"]
    label: str
    photos: tuple[Shot, ...] = Field(min_length=1)
    groups: tuple[int, ...]  # Photos of one subject share a number.


class Drop(_Entry):
    do: Literal["drop"]
    label: str


class Dismiss(_Entry):
    do: Literal["dismiss"]
    finding: str
    text: Added = None


class Inbox(_Entry):
    do: Literal["inbox"]
    folder: str


Edit = Annotated[
    Name | Switch | Point | Mend | Defect | Turn | Label | Use | Add | Drop | Dismiss | Inbox,
    Field(discriminator="do"),
]


class EditLog(_Entry):
    version: Literal[1, 2] = 2
    model: str  # identifies the model whose parts the edits name
    decisions: tuple[Edit, ...] = ()

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.decode(path.read_bytes(), path)

    @classmethod
    def decode(cls, content: bytes, path: Path) -> Self:
        try:
            return cls.model_validate_json(_LAST_COMMA.sub("", decode(content)))
        except ValidationError as error:
            raise DataError(f"{path} is not a file of decisions: {describe(error)}") from None
        except UnicodeError as error:
            raise DataError(f"{path}: {error}") from None

    def encode(self) -> bytes:
        """Return the log as JSON with one edit on each line, so that a person can delete one."""
        lines = ",\n".join(each.model_dump_json() for each in self.decisions)
        start = self.model_dump_json(exclude={"decisions"}).removesuffix("}")
        return f'{start},"decisions":[\n{lines}\n]}}\n'.encode()

    def portable(self) -> Self:
        """Leave out all that tells where anything lies on the owner's machine."""
        edits = [_portable(each) for each in self.decisions if not isinstance(each, Inbox)]
        return self.model_copy(update={"decisions": tuple(edits)})


def shots_of(edit: Edit) -> tuple[Shot, ...]:
    """Return the photos whose pixels it takes to make the edit."""
    if isinstance(edit, Add):
        return edit.photos
    return (edit.photo,) if isinstance(edit, Place | Label) else ()


def in_words(edit: Edit) -> str:
    match edit:
        case Name(part=part, text=text, only=only):
            return f"“{part}” was named “{text}”{f' in {only}' if only else ''}."
        case Switch(do=state, part=part, only=only):
            return f"“{part}” was switched {state} in {only or 'every class'}."
        case Point(photo=photo, text=text):
            return f"The part “{text}” was pointed out in {photo.name}."
        case Mend(do=way, photo=photo, x=x, y=y):
            effect = "is never looked at" if way == "avoid" else "belongs to the object"
            return f"What is at x {x}, y {y} in {photo.name} {effect}."
        case Defect(photo=photo, x=x, y=y, label=label):
            return f"What is at x {x}, y {y} in {photo.name} is a defect: {label}."
        case Turn(photo=photo, azimuth=azimuth):
            return f"{photo.name} has an azimuth of {azimuth:g}°."
        case Label(photo=photo, label=label):
            return f"{photo.name} was labelled {label}."
        case Use(do="forget", photo=photo):
            return f"The lesson from {photo.name} was forgotten."
        case Use(do=way, photo=photo):
            return f"{photo.name} was {'left out' if way == 'exclude' else 'brought back'}."
        case Add(label=label, photos=photos):
            return f"The class {label} was added, from {len(photos)} photos."
        case Drop(label=label):
            return f"The class {label} was dropped."
        case Inbox(folder=folder):
            return f"The new photos in {Path(folder).name} were read."
    return f"This finding was dismissed: {edit.text}" if edit.text else "A finding was dismissed."


def _portable(value: Any) -> Any:
    if isinstance(value, Shot):
        outside = PureWindowsPath(value.path).anchor or ".." in PurePosixPath(value.path).parts
        return value.model_copy(update={"path": value.name}) if outside else value
    if isinstance(value, _Entry):
        return value.model_copy(update={name: _portable(own) for name, own in value})
    return tuple(map(_portable, value)) if isinstance(value, tuple) else value
