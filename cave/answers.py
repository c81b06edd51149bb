"""What a model says about a photo. The JSON and its OpenAPI schema follow from these classes."""

from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import ConfigDict, Field, PlainSerializer

from cave.arrays import Floats
from cave.geometry.camera import Pose
from cave.head.base import Outcome
from cave.photos.box import Box
from cave.pictures.encoding import Heatmap, HeatmapEncoding, encode_map
from cave.schema import about, adapter

NOTHING_KNOWN = "No class matches well enough"

NOT_IN_JSON = Field(exclude=True)
_IF_ASKED = Field(exclude_if=lambda found: found is None)
_ENCODED = PlainSerializer(lambda values, info: encode_map(values, info.context), Heatmap | None)
_Gone = Annotated[bool, about("With `hide`: hiding it would grey nothing more.")]
_Effect = Annotated[
    float | None, about("With `verify`: the change in the target's logit when it is hidden.")
]


class _Json:
    __pydantic_config__ = ConfigDict(
        arbitrary_types_allowed=True,
        json_schema_serialization_defaults_required=True,
    )

    def to_dict(self) -> dict[str, Any]:
        """As the service and `--json` give it."""
        return dump(self)


@dataclass(frozen=True)
class ModelInfo:
    name: str
    version: str
    terms: str


@dataclass(frozen=True)
class EngineInfo:
    version: str
    provider: str
    precision: str


@dataclass(frozen=True)
class ImageInfo:
    width: int
    height: int
    sha256: str


@dataclass(frozen=True)
class Recognition:
    score: float
    threshold: float
    nearest: Annotated[str, about("The class that the score is for.")] = ""
    box: Annotated[Box | None, about("Where that class came nearest.")] = None


@dataclass(frozen=True)
class Conservation:
    expected: Annotated[float, about("The sum of the listed contributions.")]
    attributed: Annotated[float, about("The sum of their maps.")]
    padding: float
    error: Annotated[float, about("What those two leave of `expected`, as a share of it.")]


@dataclass(frozen=True)
class Concept(_Json):
    id: Annotated[str, Field(examples=["car/7"])]
    index: int
    name: Annotated[str, about("Its part, and where on that it lies, as far as that holds.")]
    colour: Annotated[str, Field(examples=["#e69f00"])]
    contribution: Annotated[float, about("A class's contributions add up to its logit.")]
    share: Annotated[float, about("The contribution over the logit.")]
    box: Annotated[Box, about("Holds the cells that the concept won.")]
    lead: Annotated[float, about("Those cells' mean lead over any other class.")] = field(
        default=0.0, kw_only=True
    )
    part: Annotated[str | None, about("Several concepts may share a part.")] = field(
        default=None, kw_only=True
    )
    effect: _Effect = field(default=None, kw_only=True)
    hidden: _Gone = field(default=False, kw_only=True)
    peak: Annotated[Box | None, about("Around its best cell.")] = field(default=None, kw_only=True)
    example: Annotated[
        int | None, about("Which of its example patches is most like that place, from 0.")
    ] = field(default=None, kw_only=True)


@dataclass(frozen=True)
class Part(_Json):
    """All of a class's concepts on one part. A concept with no part is a group of its own."""

    name: Annotated[str, Field(examples=["wheel"])]
    contribution: Annotated[float, about("A class's parts add up to its logit.")]
    share: float
    concepts: Annotated[tuple[str, ...], about("Their ids, strongest first.")]
    box: Box
    effect: _Effect = None
    hidden: _Gone = False
    id: Annotated[str, Field(examples=["car/wheel"]), about("It names the part in `hide`.")] = ""


@dataclass(frozen=True)
class _Named(_Json):
    id: str
    index: int
    name: str
    part: str | None
    colour: str


@dataclass(frozen=True)
class Side(_Named):
    margin: Annotated[float, about("Its cells' lead over the other class, over the counted cells.")]
    box: Box


@dataclass(frozen=True)
class Missing(_Named):
    presence: Annotated[float, about("The share of its class's objects in which it is found.")]
    similarity: Annotated[float, about("Its best cosine here.")]
    usual: Annotated[float | None, about("The same on its own class, if the model records it.")]
    box: Annotated[Box, about("Where it came nearest.")]


@dataclass(frozen=True)
class PartMargin(_Json):
    name: str
    margin: Annotated[float, about("The target's, less the rival's on its part of that name.")]
    concepts: Annotated[tuple[str, ...], about("Those of `for` and `against` that it adds up.")]


@dataclass(frozen=True)
class ContrastMaps(_Json):
    for_: Annotated[Floats, _ENCODED, Field(serialization_alias="for")]
    against: Annotated[Floats, _ENCODED]


@dataclass(frozen=True)
class Contrast(_Json):
    rival: str
    margin: Annotated[float, about("The sum of `for`, less that of `against`.")]
    for_: Annotated[tuple[Side, ...], Field(serialization_alias="for")]
    against: tuple[Side, ...]
    missing: Annotated[
        tuple[Missing, ...],
        about("Its commonest concepts that should be in view, of parts that won nothing."),
    ]
    nearest: Annotated[Missing, about("The rival's concept that came nearest of all.")]
    parts: Annotated[
        tuple[PartMargin, ...], about("`margin` by part, from the target's best to the rival's.")
    ] = field(default=(), kw_only=True)
    heatmaps: Annotated[ContrastMaps | None, _IF_ASKED, about("Only from `/explain`.")] = field(
        default=None, repr=False, compare=False
    )


@dataclass(frozen=True)
class Hidden(_Json):
    """What `hide` greyed out, and the answer without it."""

    boxes: tuple[Box, ...]
    label: str | None
    confidence: float
    logits: dict[str, float]


@dataclass(frozen=True)
class Finding(_Json):
    label: Annotated[str, about("The class that it is most like.")]
    box: Box
    area: Annotated[int, about("Of its cells, in the photo's pixels.")]
    probability: Annotated[float, about("That this place is not normal.")]
    novel: Annotated[bool, about("It is like no defect that training saw, and only unusual.")]


@dataclass(frozen=True)
class Decision(_Json):
    plausible: Annotated[
        tuple[str, ...], about("The classes that cannot be ruled out, likeliest first.")
    ]
    outcome: Annotated[
        Outcome, about("`accept` or `review`; with a normal class, `pass`, `reject` or `review`.")
    ]
    miss_rate: float


@dataclass(frozen=True)
class ExplainedConcept(Concept):
    relevance: Annotated[float, about("The sum of the heatmap.")]
    padding: Annotated[float, about("The relevance that fell beyond the photo's edge.")]
    heatmap: Annotated[Floats, _ENCODED, about("It covers the explanation's region.")] = field(
        repr=False, compare=False
    )


@dataclass(frozen=True)
class FoundObject(_Json):
    """What `classify` answers for this box."""

    box: Annotated[Box, about("Send it as `box` for the object's full answer.")]
    label: str
    confidence: float
    concepts: tuple[Concept, ...]
    pose: Pose | None


@dataclass(frozen=True)
class Classification(_Json):
    model: Annotated[ModelInfo, about("Which model answered. Its version decides its answers.")]
    engine: Annotated[EngineInfo, about("The release, device and precision that ran it.")]
    image: Annotated[ImageInfo, about("The upright photo's size, and the hash of what was sent.")]
    label: Annotated[str | None, about("Null when the photo shows none of the classes.")]
    confidence: Annotated[float, about("The highest probability.")]
    recognition: Annotated[Recognition, about("A label needs the score to reach the threshold.")]
    logits: Annotated[dict[str, float], about("Each class's score, from 0 to 1. Take no softmax.")]
    probabilities: Annotated[dict[str, float], about("They assume that a class is there.")]
    target: Annotated[str, about("The class whose concepts and parts are listed.")]
    concepts: Annotated[tuple[Concept, ...], about("The target's strongest, in order.")]
    pose: Annotated[Pose | None, about("With `pose`: the viewpoint, in degrees.")]
    # By stage.
    seconds: Annotated[dict[str, float], NOT_IN_JSON] = field(repr=False, compare=False)
    objects: Annotated[
        tuple[FoundObject, ...] | None, _IF_ASKED, about("Only with `objects=true`.")
    ] = field(default=None, kw_only=True)
    summary: Annotated[str, about("The answer in a sentence or two.")] = field(
        default="", kw_only=True
    )
    parts: Annotated[tuple[Part, ...], about("All of the target's, strongest first.")] = field(
        default=(), kw_only=True
    )
    similarities: Annotated[
        dict[str, float], about("A cosine to each class, which ranks those that scored nothing.")
    ] = field(default_factory=dict, kw_only=True)
    contrast: Annotated[Contrast | None, about("With `versus`.")] = field(
        default=None, kw_only=True
    )
    hidden: Annotated[Hidden | None, about("With `hide`.")] = field(default=None, kw_only=True)
    findings: Annotated[
        tuple[Finding, ...] | None,
        _IF_ASKED,
        about("Only from a model with a normal class: the places that are not, the worst first."),
    ] = field(default=None, kw_only=True)
    decision: Annotated[Decision | None, about("With `miss_rate`.")] = field(
        default=None, kw_only=True
    )


def dump(answer: _Json, heatmap: HeatmapEncoding = "png") -> dict[str, Any]:
    return adapter(type(answer)).dump_python(answer, mode="json", by_alias=True, context=heatmap)
