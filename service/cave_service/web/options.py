"""The routes' options, wherever they were sent: in the query, a form or JSON."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar

from fastapi import Query
from pydantic import Field, FiniteFloat, ValidationError

from cave import options
from cave.errors import OptionError, describe, quoted
from cave.pictures.encoding import HeatmapEncoding
from cave.pictures.render import AZIMUTH, ELEVATION, SIZE
from cave.schema import about, adapter, names_in
from cave_service.cache.renders import MeshFormat
from cave_service.web.intake import Pairs

LONGEST_OPTION = 25_000
_MODEL = "A model's name or version; 409 if it is not served."
ModelQuery = Annotated[str | None, Query(description=_MODEL)]


@dataclass(frozen=True, kw_only=True)
class PhotoOptions:
    model: Annotated[str | None, about(_MODEL)] = None


@dataclass(frozen=True, kw_only=True)
class ClassifyOptions(options.ClassifyOptions, PhotoOptions):
    pass


@dataclass(frozen=True, kw_only=True)
class ExplainOptions(options.ExplainOptions, PhotoOptions):
    heatmap: Annotated[
        HeatmapEncoding,
        about("`png` is 8-bit grey, `npy` exact float32, and `none` leaves maps out."),
    ] = "png"
    format: Annotated[
        Literal["json", "png"], about("`png` returns only the overlay, with its legend.")
    ] = "json"


@dataclass(frozen=True, kw_only=True)
class MeshOptions(PhotoOptions):
    format: Annotated[MeshFormat, about("`png` is a shaded render; the rest are meshes.")] = "png"
    concept: Annotated[int | None, about("Paint this one concept as a heatmap.")] = None
    azimuth: Annotated[FiniteFloat, about("Degrees. At 0 the object faces the camera.")] = AZIMUTH
    elevation: Annotated[FiniteFloat, Field(ge=-90, le=90), about("Degrees above the horizon.")] = (
        ELEVATION
    )
    size: Annotated[int, Field(ge=64, le=1536), about("The render's side in pixels.")] = SIZE


@dataclass(frozen=True, kw_only=True)
class ExamplesOptions(PhotoOptions):
    concept: Annotated[int, about("The concept's index.")] = 0


Options = TypeVar("Options")


def parse_options(kind: type[Options], pairs: Pairs) -> Options:
    """Parse options. One may be sent twice only with the same value, but `hide` adds up.

    Empty and null mean "not given".
    """
    values: dict[str, Any] = {}
    for name, raw in pairs:
        if _letters([name, raw]) > LONGEST_OPTION:
            raise OptionError(f"{quoted(name)} is over {LONGEST_OPTION:,} letters long: shorten it")
        if name not in (known := names_in(kind)):
            raise OptionError(
                f"there is no option {quoted(name)}; the options are {', '.join(known)}"
            )
        if raw is None or raw == "":
            continue
        try:
            value = getattr(adapter(kind).validate_python({name: raw}), name)
        except ValidationError as error:
            raise OptionError(describe(error)) from None
        if name == "hide":
            values[name] = tuple(dict.fromkeys((*values.get(name, ()), *value)))
        elif values.setdefault(name, value) != value:
            raise OptionError(f"{quoted(name)} is given twice, with different values: send it once")
    return kind(**values)


def _letters(value: Any) -> int:
    """Count a value's letters without copying, since JSON may nest megabytes of text anywhere."""
    count, left = 0, [value]
    while left:
        if isinstance(item := left.pop(), str):
            count += len(item)
        elif isinstance(item, list | tuple | dict):
            left += item.items() if isinstance(item, dict) else item
    return count
