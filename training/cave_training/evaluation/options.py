"""What an evaluation is asked to do."""

from typing import Annotated, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    field_validator,
)
from typer import Option

from cave.errors import quoted
from cave.extractor.network import Precision
from cave.schema import Typed
from cave_training.arguments import Fitted, Flag, Items, Seed, Split
from cave_training.methods.protocol import Masking

OURS, VANILLA = "nov-lrp", "vanilla-lrp"
OCCLUSIONS = {
    "occluded_20_40": (0.2, 0.4),
    "occluded_40_60": (0.4, 0.6),
    "occluded_60_80": (0.6, 0.8),
}
USUAL = (
    "accuracy",
    "occlusion",
    "corruption",
    "context",
    "consistency",
    "localisation",
    "conservation",
    "randomisation",
)
FOR_ANY_METHOD = ("consistency", "localisation", "faithfulness")
FOR_ANY_CLASSIFIER = ("accuracy", "occlusion", "corruption", *FOR_ANY_METHOD)
MEASURES = (*USUAL, "dictionaries", "clusters", "framing", "pose", "objects", "faithfulness")

_Count = Annotated[PositiveInt | None, Typed(int | None)]


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    measure: Annotated[
        Items[str],
        Option(help=f"Some of {', '.join(MEASURES)}; or all. Lists are separated by commas."),
    ] = USUAL
    split: Split = None
    fitted: Fitted = False
    classes: Annotated[Items[str], Option(help="Score only objects of these classes.")] = ()
    seed: Annotated[Seed, Option(help="For occluders, weather, samples and clustering.")] = 0
    sample: Annotated[
        NonNegativeInt, Option(help="Objects of each class for slow measures; 0 is all.")
    ] = 10
    miss_rate: Annotated[
        float | None,
        Field(gt=0, lt=1),
        Option(help="Decide at this rate; by default the model's, 0.1 or the least possible."),
    ] = None
    false_alarm_rate: Annotated[
        float | None,
        Field(gt=0, lt=0.5),
        Option(help="With a normal class, decide at this rate of false alarms, and not its own."),
    ] = None
    top: Annotated[_Count, Option(help="Trace only each class's first N concepts.")] = None
    levels: Annotated[Items[int], Option(help="The occlusion levels; 0 for none.")] = (1, 2, 3)
    attribution: Annotated[
        str,
        Option(
            help="nov-lrp, vanilla-lrp, guided-backprop, smoothgrad, grad-cam, "
            "integrated-gradients, or your own module:function."
        ),
    ] = OURS
    concepts: Annotated[_Count, Option(help="Extract this many concepts a class afresh.")] = None
    extraction: Annotated[
        Literal["kmeans", "pca", "nmf"] | None, Option(help="How to extract them.")
    ] = None
    dense: Annotated[Flag, Option(help="Match against all Gaussians, as NOVUM does.")] = False
    precision: Annotated[Precision, Option(help="int8 needs a DINOv2 model.")] = "fp32"
    method: Annotated[
        str,
        BeforeValidator(str),
        Option(help="cave, a folder from `discover` or `rivals`, or your module:function."),
    ] = "cave"
    masking: Annotated[
        Items[Masking],
        Option(help="How faithfulness hides pixels: some of input, colour and crop."),
    ] = ()
    rasteriser: Annotated[
        Literal["embree", "pytorch3d"], Option(help="What projects heatmaps onto meshes, for 3D-C.")
    ] = "embree"

    @property
    def occlusions(self) -> list[str]:
        return [list(OCCLUSIONS)[level - 1] for level in self.levels]

    @property
    def ablations(self) -> dict[str, object]:
        """The options that were given and that turn CAVE into a different model."""
        names = {"attribution", "concepts", "extraction", "dense", "top", "precision"}
        return self.model_dump(include=names, exclude_defaults=True)

    @field_validator("measure")
    @classmethod
    def _known(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if unknown := set(names) - {*MEASURES, "all"}:
            raise ValueError(f"{quoted(min(unknown))} is not one of all, {', '.join(MEASURES)}")
        return tuple(name for name in MEASURES if name in names or "all" in names) or USUAL

    @field_validator("levels")
    @classmethod
    def _three(cls, levels: tuple[int, ...]) -> tuple[int, ...]:
        if not set(levels) <= {0, 1, 2, 3}:
            raise ValueError("the levels are 1, 2 and 3, or 0 for none")
        return tuple(sorted(set(levels) - {0}))
