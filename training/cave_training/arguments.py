"""The calls' arguments, declared once for both their checks and their commands' flags."""

import functools
import importlib.util
import inspect
from collections.abc import Callable, Mapping
from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args, get_type_hints

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationError,
    create_model,
)
from typer import Argument, Option

from cave import CaveError, Model, OptionError
from cave.errors import describe, quoted
from cave.flags import help_of
from cave.options import is_flag
from cave.progress import Callback, reporting
from cave.schema import Typed

Result = TypeVar("Result")
Item = TypeVar("Item")
_EXTRA = (
    *("torch", "torchvision", "onnxscript", "sklearn", "captum", "matplotlib", "jinja2"),
    *("skimage", "tensorboard", "transformers"),
)


def _flag(value: object) -> bool:
    if not is_flag(value):
        raise ValueError(f"give True or False, not {quoted(value)}")
    return bool(value)


def _several(value: object) -> object:
    return [value] if isinstance(value, str | Path | int) else value or ()


def _items(value: object) -> object:
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return _several(value)


def _model(value: object) -> object:
    if not isinstance(value, str | Path | Model):
        raise ValueError(f"give a name, a folder or a model from cave.load, not {quoted(value)}")
    return value


Flag = Annotated[bool, PlainValidator(_flag)]
Several = Annotated[tuple[Item, ...], BeforeValidator(_several), Typed(list[str] | None)]
Items = Annotated[tuple[Item, ...], BeforeValidator(_items), Typed(str)]  # or text with commas
Seed = Annotated[int, Field(ge=0, lt=2**32)]
AnyModel = Annotated[str | Path | Model, PlainValidator(_model), Typed(str)]

ModelName = Annotated[AnyModel, Argument(help="A bundle's folder, or a name in the model store.")]
DATA = Argument(help="A file of labels, or a data set's folder, zip or tar.")
NewBundle = Annotated[Path, Option(help="The folder of the new bundle.")]
RecipeName = Annotated[
    str | Path | None,
    Typed(str | None),
    Option(help="evidence (without viewpoints), dino, inspection, quick, paper, or a file."),
]
Overrides = Annotated[
    Mapping[str, Any] | Several[str],
    Typed(list[str] | None),
    Option(metavar="KEY=VALUE", help="Change one key of the recipe."),
]
Work = Annotated[
    Path | None, Option(help="Where checkpoints and features are kept; ~/.cache/cave by default.")
]
Fitted = Annotated[Flag, Option(help="Also score the photos that a model was trained on.")]
Split = Annotated[str | None, Option(help="By default val, else test, else all rows.")]
Force = Annotated[Flag, Option(help="Replace what is already there.")]
EstimatorName = Annotated[
    str | Path,
    Typed(str),
    Option(help="orient-anything, its checkpoint file, a CAVE model, or a CSV from `poses`."),
]


def call(*without: str) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """Make a function a public call, which checks its arguments and takes `progress`.

    The parameters `data` and `options` expand into a keyword for each described field of their
    class, except those named in `without`. `data` itself remains a parameter, as a path.
    """

    def decorate(function: Callable[..., Result]) -> Callable[..., Result]:
        own, groups, fields = [], {}, []
        for each in inspect.signature(function).parameters.values():
            kind, *notes = get_args(each.annotation) or [each.annotation]
            kind = (get_args(kind) or [kind])[0]  # This unwraps a class that is optional.
            if each.name in ("data", "options"):
                groups[each.name] = kind, [f for f in _described(kind) if f.name not in without]
                fields += groups[each.name][1]
            if each.name == "data":
                own.append(
                    each.replace(
                        annotation=Annotated[Path if each.default else Path | None, *notes]
                    )
                )
            elif each.name != "options":
                own.append(each)
        own += fields
        types: dict[str, Any] = {
            p.name: (p.annotation, ... if p.default is p.empty else p.default) for p in own
        }
        checked = create_model(function.__name__, __config__=ConfigDict(defer_build=True), **types)
        progress = Parameter(
            "progress", Parameter.KEYWORD_ONLY, default=None, annotation=Callback | bool | None
        )
        signature = inspect.signature(function).replace(parameters=[*own, progress])

        @functools.wraps(function)
        def public(*args: Any, **keywords: Any) -> Result:
            given = signature.bind(*args, **keywords).arguments
            if not (callable(listener := given.pop("progress", None)) or listener in (None, 0, 1)):
                raise OptionError(f"progress must be a function or True, not {quoted(listener)}")
            if missing := [name for name in _EXTRA if not importlib.util.find_spec(name)]:
                raise CaveError(
                    f"{missing[0]} is missing: in the checkout, run pip install '.[train]'"
                )
            try:
                values = dict(checked(**given))
                for name, (kind, parts) in groups.items():
                    chosen = {each.name: values.pop(each.name) for each in parts}
                    if name == "options":
                        values[name] = kind(**chosen)
                    elif values[name]:
                        values[name] = kind(values[name], **chosen)
                    elif chosen["background"]:
                        raise OptionError("--background only helps to measure: give --data too")
            except ValidationError as error:
                raise OptionError(describe(error)) from None
            try:
                with reporting(listener):
                    return function(**values)
            except OSError as error:
                where = f"{error.filename}: {error.strerror}" if error.filename else str(error)
                raise CaveError(where) from error

        public.__signature__ = signature  # type: ignore[attr-defined]
        return public

    return decorate


def _described(kind: type) -> list[Parameter]:
    hints, defaults = get_type_hints(kind, include_extras=True), inspect.signature(kind).parameters
    return [
        Parameter(name, Parameter.KEYWORD_ONLY, default=defaults[name].default, annotation=hint)
        for name, hint in hints.items()
        if help_of(hint)
    ]
