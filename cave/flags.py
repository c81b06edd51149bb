"""Derive a command's flag from a parameter's annotation, for `cave` and `cave-train` alike."""

from copy import copy
from inspect import Parameter
from typing import Annotated, Any, get_args

from pydantic.fields import FieldInfo
from typer import Option
from typer.models import OptionInfo, ParameterInfo

from cave.schema import Typed


def help_of(annotation: Any) -> ParameterInfo | None:
    """Return the annotation's `Option` or `Argument`, or make one from its `about`."""
    for note in get_args(annotation):
        if isinstance(note, ParameterInfo):
            return note
        if isinstance(note, FieldInfo) and note.description:
            return Option(help=note.description)
    return None


def as_flag(parameter: Parameter) -> Parameter:
    """Return the parameter as Typer needs it."""
    (kind, *notes), info = get_args(parameter.annotation), copy(help_of(parameter.annotation))
    kind = next((note.kind for note in reversed(notes) if isinstance(note, Typed)), kind)
    default = parameter.default
    if isinstance(default, tuple):
        default = ",".join(map(str, default)) if kind is str else None
    if isinstance(info, OptionInfo):  # In an annotation, Typer reads the first word as the flag.
        info.default = "--" + parameter.name.removeprefix("as_").replace("_", "-")
    return Parameter(
        parameter.name, Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, info]
    )
