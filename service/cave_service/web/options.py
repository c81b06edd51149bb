"""The routes' options, wherever they were sent: in the query, a form or JSON."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, WithJsonSchema

from cave.answers import HeatmapEncoding
from cave.errors import OptionError, describe, quoted
from cave.photos.box import Box, parse_box
from cave.pictures.render import AZIMUTH, ELEVATION, SIZE
from cave_service.cache.renders import MeshFormat
from cave_service.web.intake import Pairs


class _Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("give a whole number")
    return value


_BoxOption = Annotated[Box, BeforeValidator(parse_box), WithJsonSchema({"type": "string"})]
_Count = Annotated[int, Field(ge=0), BeforeValidator(_not_a_flag)]


class PhotoOptions(_Options):
    model: str | None = Field(None, description="A model version to insist on; 409 otherwise.")


class ClassifyOptions(PhotoOptions):
    box: _BoxOption | None = Field(
        None, description="The object to look at: `x0,y0,x1,y1` in pixels of the upright photo."
    )
    concepts: _Count | None = Field(None, description="How many concepts to list; 5 by default.")
    target: str | None = Field(
        None, description="The class whose concepts are listed; the highest logit's by default."
    )
    pose: bool = Field(False, description="Also estimate the viewpoint.")
    objects: bool = Field(
        False, description="Also look for separate objects, and classify each in its own box."
    )


class ExplainOptions(ClassifyOptions):
    heatmap: HeatmapEncoding = Field(
        "png", description="`png` is 8-bit grey, `npy` exact float32, and `none` leaves maps out."
    )
    format: Literal["json", "png"] = Field(
        "json", description="`png` returns only the overlay, with its legend."
    )
    exact: bool = Field(
        False, description="Give each concept a backward pass of its own, which is slower."
    )


class MeshOptions(_Options):
    format: MeshFormat = Field("png", description="`png` is a shaded render; the rest are meshes.")
    concept: int | None = Field(None, description="Paint this one concept as a heatmap.")
    azimuth: float = Field(AZIMUTH, description="Degrees. At 0 the object faces the camera.")
    elevation: float = Field(ELEVATION, ge=-90, le=90, description="Degrees above the horizon.")
    size: int = Field(SIZE, ge=64, le=1536, description="The render's side in pixels.")


class ExamplesOptions(_Options):
    concept: int = Field(0, description="The concept's index.")


Options = TypeVar("Options", bound=_Options)


def parse_options(kind: type[Options], pairs: Pairs) -> Options:
    """An option may be sent twice only with the same value. Empty and null mean "not given"."""
    values: dict[str, Any] = {}
    for name, raw in pairs:
        if name not in kind.model_fields:
            known = ", ".join(kind.model_fields)
            raise OptionError(f"there is no option {quoted(name)}; the options are {known}")
        if raw is None or raw == "":
            continue
        try:
            value = getattr(kind.model_validate({name: raw}), name)
        except ValidationError as error:
            raise OptionError(describe(error)) from None
        if values.setdefault(name, value) != value:
            raise OptionError(f"{quoted(name)} is given twice, with different values: send it once")
    return kind().model_copy(update=values)
