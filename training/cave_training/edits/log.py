"""The owner's edits, as a plain file. It names photos and places, so it outlasts a model."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from cave.errors import describe
from cave.text import decode
from cave_training.errors import DataError


class _Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Shot(_Entry):
    """A reference to an object in a photo, which is found by the photo's hash and the box."""

    path: str
    sha256: str
    box: tuple[int, int, int, int]


class Place(_Entry):
    photo: Shot
    x: int
    y: int


class Name(_Entry):
    do: Literal["name"]
    part: str
    text: str
    seen: tuple[Place, ...] = ()  # places that identify the same part in another model


class Off(_Entry):
    do: Literal["off"]
    part: str
    only: str | None = None  # a class
    seen: tuple[Place, ...] = ()


class Point(Place):
    do: Literal["point"]
    text: str


class Avoid(Place):
    do: Literal["avoid"]


class Label(_Entry):
    do: Literal["label"]
    photo: Shot
    label: str


class Exclude(_Entry):
    do: Literal["exclude"]
    photo: Shot


class Dismiss(_Entry):
    do: Literal["dismiss"]
    finding: str


class Inbox(_Entry):
    do: Literal["inbox"]
    folder: str


Edit = Annotated[
    Name | Off | Point | Avoid | Label | Exclude | Dismiss | Inbox, Field(discriminator="do")
]


class EditLog(_Entry):
    version: Literal[1] = 1
    model: str  # the version of the model that the edits were made on
    decisions: tuple[Edit, ...] = ()

    @classmethod
    def read(cls, path: Path) -> "EditLog":
        try:
            return cls.model_validate_json(decode(path.read_bytes()))
        except ValidationError as error:
            raise DataError(f"{path} is not a file of decisions: {describe(error)}") from None
        except UnicodeError as error:
            raise DataError(f"{path}: {error}") from None

    def encode(self) -> bytes:
        """Return the log as JSON with one edit on each line, so that a person can delete one."""
        lines = ",\n".join(each.model_dump_json() for each in self.decisions)
        start = self.model_dump_json(exclude={"decisions"}).removesuffix("}")
        return f'{start},"decisions":[\n{lines}\n]}}\n'.encode()


def in_words(edit: Edit) -> str:
    match edit:
        case Name(part=part, text=text):
            return f"“{part}” was named “{text}”."
        case Off(part=part, only=only):
            return f"“{part}” was switched off in {only or 'every class'}."
        case Point(photo=photo, text=text):
            return f"The part “{text}” was pointed out in {Path(photo.path).name}."
        case Avoid(photo=photo, x=x, y=y):
            return f"What is at x {x}, y {y} in {Path(photo.path).name} is never looked at."
        case Label(photo=photo, label=label):
            return f"{Path(photo.path).name} was labelled {label}."
        case Exclude(photo=photo):
            return f"{Path(photo.path).name} was left out."
        case Inbox(folder=folder):
            return f"The new photos in {Path(folder).name} were read."
    return "A finding was dismissed."
