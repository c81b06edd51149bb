"""What an evaluation is asked to do."""

from pydantic import BaseModel, ConfigDict, Field, field_validator

from cave.errors import quoted
from cave.extractor.network import Precision
from cave_training.evaluation.conditions import OCCLUSIONS
from cave_training.methods.dictionaries import Extraction
from cave_training.methods.protocol import Masking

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


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    measure: tuple[str, ...] = USUAL
    split: str | None = None
    fitted: bool = False  # score the photos that the model was made from too
    classes: tuple[str, ...] = ()
    seed: int = Field(0, ge=0, lt=2**32)
    sample: int = Field(10, ge=0)  # objects of each class, for what needs heatmaps; 0 is all
    top: int | None = Field(None, ge=1)
    levels: tuple[int, ...] = (1, 2, 3)  # of occlusion
    attribution: str = "nov-lrp"
    concepts: int | None = Field(None, ge=1)
    extraction: Extraction | None = None
    dense: bool = False
    precision: Precision = "fp32"
    method: str = "cave"  # or a folder from `discover` or `rivals`, or module:function
    masking: tuple[Masking, ...] = ()  # by default the method's own, or else a colour

    @property
    def occlusions(self) -> list[str]:
        return [list(OCCLUSIONS)[level - 1] for level in self.levels]

    @property
    def ablations(self) -> dict[str, object]:
        """The options given that make CAVE another model."""
        names = {"attribution", "concepts", "extraction", "dense", "top", "precision"}
        return self.model_dump(include=names, exclude_defaults=True)

    @field_validator("measure")
    @classmethod
    def _known(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if unknown := set(names) - {*MEASURES, "all"}:
            raise ValueError(f"{quoted(min(unknown))} is not one of all, {', '.join(MEASURES)}")
        return tuple(name for name in MEASURES if name in names or "all" in names)

    @field_validator("levels")
    @classmethod
    def _three(cls, levels: tuple[int, ...]) -> tuple[int, ...]:
        if not set(levels) <= {0, 1, 2, 3}:
            raise ValueError("the levels are 1, 2 and 3, or 0 for none")
        return tuple(sorted(set(levels) - {0}))
