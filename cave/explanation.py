"""An answer with its heatmaps, which draws and saves itself."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, get_args

from PIL import Image
from pydantic import computed_field

from cave.answers import (
    NOT_IN_JSON,
    NOTHING_KNOWN,
    Classification,
    Conservation,
    ExplainedConcept,
    dump,
)
from cave.arrays import Floats
from cave.errors import OptionError, quoted
from cave.outputs.seal import sealed
from cave.outputs.staging import put_files
from cave.photos.box import Box
from cave.pictures.card import LEAST_SHARE
from cave.pictures.encoding import HeatmapEncoding, data_uri, picture_file
from cave.pictures.overlay import draw_findings, draw_overlay
from cave.pictures.sheet import Photographed, draw_sheet
from cave.schema import about


@dataclass(frozen=True)
class Explanation(Classification):
    concepts: Annotated[
        tuple[ExplainedConcept, ...], about("The strongest concepts, with heatmaps.")
    ]
    region: Annotated[Box, about("The part of the photo that the heatmaps and the overlay cover.")]
    conservation: Annotated[Conservation, about("How closely the maps add up to the scores.")]
    # The region, at the heatmaps' size.
    view: Annotated[Image.Image, NOT_IN_JSON] = field(repr=False, compare=False)
    box: Annotated[Box | None, NOT_IN_JSON] = field(default=None, kw_only=True)  # if one was given

    def overlay(self) -> Image.Image:
        """Draw the heatmaps on the photo. The picture covers exactly `region`."""
        note = "" if self.label or self.objects else NOTHING_KNOWN
        if self.findings is None:
            badges = {
                each.index: str(each.badge) * (each.share >= LEAST_SHARE) for each in self.concepts
            }
            return draw_overlay(self.view, self._maps, note, badges)
        picture = draw_overlay(self.view, {}, note)  # A tint would cover the defect.
        draw_findings(picture, self.findings, self.region)
        return picture

    def picture(self, name: str = "") -> Image.Image:
        """Draw the overlay with its legend or scorecard, in which the photo is called `name`."""
        return draw_sheet(self, Photographed(self.view, self.region, self.box), self._maps, name)

    def without_examples(self) -> "Explanation":
        """Return it with no picture from the training photos, for someone who may not see those."""
        parts, contrast = tuple(replace(each, example=None) for each in self.parts), self.contrast
        if contrast:
            rows = (replace(each, example=None, rival_example=None) for each in contrast.parts)
            contrast = replace(contrast, parts=tuple(rows))
        return replace(self, parts=parts, contrast=contrast)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `picture()` in the format that the file's suffix names."""
        put_files({Path(path): sealed(picture_file(self.picture(), Path(path)))})

    def to_dict(self, heatmap: HeatmapEncoding = "png") -> dict[str, Any]:
        if heatmap not in get_args(HeatmapEncoding):
            raise OptionError(f"heatmap must be png, npy or none, not {quoted(heatmap)}")
        return dump(self, heatmap)

    def _repr_png_(self) -> bytes:
        return picture_file(self.picture(), Path("notebook.png"))

    @property
    def _maps(self) -> dict[int, Floats]:
        return {concept.index: concept.heatmap for concept in self.concepts}

    @computed_field(alias="overlay", repr=False)
    def _overlay(self) -> str:
        """The heatmaps drawn on the photo, as a JPEG in a data: URI."""
        return data_uri(self.overlay(), "JPEG", quality=88, subsampling=0)
