"""What a model says about a photo. The JSON and its OpenAPI schema follow from these classes."""

import re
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
UNUSUAL = "unusual"  # the other class of a model that saw only normal photos
WHOLE_OBJECT, WHOLE_PHOTO = "whole object", "whole photo"  # These are reasons, but not parts.

NOT_IN_JSON = Field(exclude=True)
_IF_ASKED = Field(exclude_if=lambda found: found is None)
_ENCODED = PlainSerializer(lambda values, info: encode_map(values, info.context), Heatmap | None)
_FOR = Field(serialization_alias="for")
_Gone = Annotated[bool, about("With `hide`, it is true if all of its pixels are already grey.")]
_Effect = Annotated[
    float | None, about("With `verify`, the change in the target's logit when it is hidden.")
]
_Id = Annotated[str, Field(examples=["car/7"]), about("The concept's class and index.")]
_Index = Annotated[int, about("The concept's number within its class, from 0.")]
_Name = Annotated[str, about("The concept's name: its part, and perhaps a place or a colour.")]
_Part = Annotated[str | None, about("The part that it is on, which other concepts may share.")]
_Colour = Annotated[str, Field(examples=["#e69f00"]), about("Its colour in every picture.")]
_Share = Annotated[float, about("The contribution as a share of the class's logit.")]


_Badge = Annotated[int, about("The number on its badge in every picture.")]


def number_in(name: str) -> int | None:
    """Return the number of a part that has no name of its own."""
    return int(found[1]) if (found := re.fullmatch(r"(?:.+ )?part (\d+)", name)) else None


def with_place(name: str, place: str | None) -> str:
    return f"{name} ({place})" if place and number_in(name) is not None else name


class _Json:
    __pydantic_config__ = ConfigDict(
        arbitrary_types_allowed=True,
        json_schema_serialization_defaults_required=True,
    )

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as the service and `--json` give them."""
        return dump(self)


@dataclass(frozen=True)
class ModelInfo:
    name: Annotated[
        str, about("The model's name, which is that of the folder it was trained into.")
    ]
    version: Annotated[str, about("A hash of all that decides the model's answers.")]
    terms: Annotated[str, about("The terms on which the model may be used.")]


@dataclass(frozen=True)
class EngineInfo:
    version: Annotated[str, about("The release of CAVE that ran the model.")]
    provider: Annotated[str, about("The ONNX Runtime provider, which tells CPU from GPU.")]
    precision: Annotated[str, about("The arithmetic that was used: fp32, fp16 or int8.")]


@dataclass(frozen=True)
class ImageInfo:
    width: Annotated[int, about("The width of the upright photo, in pixels.")]
    height: Annotated[int, about("The height of the upright photo, in pixels.")]
    sha256: Annotated[str, about("The SHA-256 of the bytes that were sent.")]


@dataclass(frozen=True)
class Recognition:
    score: Annotated[float, about("How well the photo matches the nearest class.")]
    threshold: Annotated[float, about("The least score that earns a label.")]
    nearest: Annotated[str, about("The class that the score is for.")] = ""
    box: Annotated[Box | None, about("The place where that class came nearest.")] = None
    too_small: Annotated[bool, about("It is true if the box is too small to get a label.")] = False


@dataclass(frozen=True)
class Conservation:
    expected: Annotated[float, about("The sum of the listed contributions.")]
    attributed: Annotated[float, about("The sum of those concepts' heatmaps.")]
    padding: Annotated[float, about("The relevance that fell beyond the photo's edge.")]
    error: Annotated[float, about("The share of `expected` that those two do not account for.")]


@dataclass(frozen=True)
class Concept(_Json):
    id: _Id
    index: _Index
    name: _Name
    colour: _Colour
    contribution: Annotated[float, about("What it adds to its class's logit.")]
    share: _Share
    box: Annotated[Box, about("The box around all the places that it matched.")]
    lead: Annotated[
        float, about("How clearly it matched: its mean cosine there, less the best rival's.")
    ] = field(default=0.0, kw_only=True)
    badge: _Badge = field(default=0, kw_only=True)
    part: _Part = field(default=None, kw_only=True)
    effect: _Effect = field(default=None, kw_only=True)
    hidden: _Gone = field(default=False, kw_only=True)
    peak: Annotated[Box | None, about("Where it matched best.")] = field(default=None, kw_only=True)
    example: Annotated[
        int | None,
        about("Its example patch that is most like that place, from 0. It is null if it has none."),
    ] = field(default=None, kw_only=True)


@dataclass(frozen=True, kw_only=True)
class _Row(_Json):
    """A row of the scorecard. Only a model of close-ups has its words and pictures."""

    name: Annotated[str, Field(examples=["wheel"]), about("The part's name.")] = field(
        kw_only=False
    )
    badge: _Badge = 0
    colour: _Colour = ""
    look: Annotated[str | None, about("The colours of its close-up, if a few words say them.")] = (
        None
    )
    place: Annotated[str | None, about("Where on the object its close-up is.")] = None
    close_up: Annotated[
        str | None, about("In `/explain`, the close-up that was scored, as a data: URI.")
    ] = field(default=None, repr=False)
    example: Annotated[
        str | None, about("Likewise, the most alike of the target's examples from training.")
    ] = field(default=None, repr=False)

    @property
    def title(self) -> str:
        return with_place(self.name, self.place)


@dataclass(frozen=True)
class Part(_Row):
    """All of a class's concepts on one part. A concept with no part is a group of its own."""

    contribution: Annotated[float, about("What its concepts add to the class's logit.")]
    share: _Share
    concepts: Annotated[tuple[str, ...], about("The ids of its concepts, the strongest first.")]
    box: Annotated[Box, about("The box around all the places that its concepts matched.")]
    effect: _Effect = None
    hidden: _Gone = False
    id: Annotated[str, Field(examples=["car/wheel"]), about("Its name in `hide`.")] = ""


@dataclass(frozen=True)
class _Named(_Json):
    id: _Id
    index: _Index
    name: _Name
    part: _Part
    colour: _Colour
    badge: _Badge = field(default=0, kw_only=True)


@dataclass(frozen=True)
class Side(_Named):
    margin: Annotated[float, about("How much better its places match its class than the other.")]
    box: Annotated[Box, about("The box around those places.")]


@dataclass(frozen=True)
class Missing(_Named):
    presence: Annotated[float, about("The share of its class's objects in which it is found.")]
    similarity: Annotated[float, about("Its best cosine to any place in this photo.")]
    usual: Annotated[float | None, about("Its usual best cosine in its own class's photos.")]
    box: Annotated[Box, about("The place where it came nearest.")]


@dataclass(frozen=True)
class PartMargin(_Row):
    margin: Annotated[
        float, about("The margins of its concepts in `for`, less those in `against`.")
    ]
    concepts: Annotated[tuple[str, ...], about("The ids in `for` and `against` that it adds up.")]
    rival_look: Annotated[str | None, about("That part's usual colours in the rival.")] = None
    rival_example: Annotated[str | None, about("The most alike of the rival's examples.")] = field(
        default=None, repr=False
    )


@dataclass(frozen=True)
class ContrastMaps(_Json):
    for_: Annotated[Floats, _ENCODED, _FOR, about("Where the target leads the rival.")]
    against: Annotated[Floats, _ENCODED, about("Where the rival leads the target.")]


@dataclass(frozen=True)
class Contrast(_Json):
    rival: Annotated[str, about("The class that the target is contrasted with.")]
    margin: Annotated[float, about("The sum of the margins in `for`, less those in `against`.")]
    for_: Annotated[tuple[Side, ...], _FOR, about("The target's concepts that lead here.")]
    against: Annotated[tuple[Side, ...], about("The rival's concepts that lead here.")]
    missing: Annotated[
        tuple[Missing, ...],
        about("The rival's commonest parts that should be in view, and matched nothing."),
    ]
    nearest: Annotated[Missing, about("The rival's concept that came nearest of all.")]
    parts: Annotated[
        tuple[PartMargin, ...], about("The margin by part, from the target's best to the rival's.")
    ] = field(default=(), kw_only=True)
    heatmaps: Annotated[ContrastMaps | None, _IF_ASKED, about("Only `/explain` gives them.")] = (
        field(default=None, repr=False, compare=False)
    )


@dataclass(frozen=True)
class Hidden(_Json):
    """What `hide` greyed out, and the answer without it."""

    boxes: Annotated[tuple[Box, ...], about("The boxes that were greyed out.")]
    label: Annotated[str | None, about("The label with nothing hidden.")]
    confidence: Annotated[float, about("The highest probability with nothing hidden.")]
    logits: Annotated[dict[str, float], about("Each class's logit with nothing hidden.")]


@dataclass(frozen=True)
class Finding(_Json):
    label: Annotated[str, about("The class that it is most like.")]
    box: Annotated[Box, about("The box around the defect.")]
    area: Annotated[int, about("The area inside its outline, in the photo's pixels.")]
    probability: Annotated[float, about("The probability that this place is not normal.")]
    novel: Annotated[bool, about("It is true if it is like no defect that training saw.")]
    outline: Annotated[
        tuple[tuple[float, float], ...], about("The corners of its outline, each as x and y.")
    ] = ()
    measured: Annotated[
        bool, about("If it is false, the outline only marks the place, and `area` is no size.")
    ] = False

    @property
    def unnamed(self) -> bool:
        return self.novel or self.label == UNUSUAL

    def in_words(self) -> str:
        what = "an unusual place" if self.unnamed else self.label
        size = f", about {self.area:,} px in area" if self.measured else ""
        x, y = self.box.centre
        return f"{what} at x {x:.0f}, y {y:.0f}{size}"


@dataclass(frozen=True)
class Decision(_Json):
    plausible: Annotated[
        tuple[str, ...], about("The classes that cannot be ruled out, likeliest first.")
    ]
    outcome: Annotated[
        Outcome, about("`accept` or `review`; with a normal class, `pass`, `reject` or `review`.")
    ]
    miss_rate: Annotated[
        float | None, about("The miss rate at which this was decided, or null if it was not one.")
    ]
    false_alarm_rate: Annotated[
        float | None,
        _IF_ASKED,
        about("With a normal class, the estimated share of normal photos that count as unusual."),
    ] = None


@dataclass(frozen=True)
class ExplainedConcept(Concept):
    relevance: Annotated[float, about("The sum of the heatmap.")]
    padding: Annotated[float, about("The relevance that fell beyond the photo's edge.")]
    heatmap: Annotated[Floats, _ENCODED, about("Its relevance over `region`.")] = field(
        repr=False, compare=False
    )


@dataclass(frozen=True)
class FoundObject(_Json):
    """One of the objects in a photo, classified in its own box."""

    box: Annotated[Box, about("The object's box. Send it as `box` for the full answer.")]
    label: Annotated[str, about("The object's class.")]
    confidence: Annotated[float, about("The probability of that class.")]
    concepts: Annotated[tuple[Concept, ...], about("That class's strongest concepts here.")]
    pose: Annotated[Pose | None, about("With `pose`, the object's viewpoint.")]


@dataclass(frozen=True)
class Classification(_Json):
    model: Annotated[ModelInfo, about("Which model answered. Its version decides its answers.")]
    engine: Annotated[EngineInfo, about("The release, device and precision that ran it.")]
    image: Annotated[ImageInfo, about("The upright photo's size, and the hash of what was sent.")]
    label: Annotated[str | None, about("The photo's class, or null if none matches well enough.")]
    confidence: Annotated[float, about("The highest probability.")]
    recognition: Annotated[Recognition, about("A label needs the score to reach the threshold.")]
    logits: Annotated[
        dict[str, float],
        about("Each class's score, from 0 to 1. Even a sure one may be 0.01. Take no softmax."),
    ]
    probabilities: Annotated[dict[str, float], about("Each class's calibrated probability.")]
    target: Annotated[str, about("The class whose concepts and parts are listed.")]
    concepts: Annotated[tuple[Concept, ...], about("The target's strongest concepts, in order.")]
    pose: Annotated[
        Pose | None, about("With `pose`, the viewpoint in degrees, if the class has 3D.")
    ]
    # How long each stage took.
    seconds: Annotated[dict[str, float], NOT_IN_JSON] = field(repr=False, compare=False)
    objects: Annotated[
        tuple[FoundObject, ...] | None, _IF_ASKED, about("With `objects`, the separate objects.")
    ] = field(default=None, kw_only=True)
    summary: Annotated[str, about("The answer in a sentence or two.")] = field(
        default="", kw_only=True
    )
    parts: Annotated[tuple[Part, ...], about("The target's parts, the strongest first.")] = field(
        default=(), kw_only=True
    )
    similarities: Annotated[
        dict[str, float], about("A cosine to each class, which ranks those that scored nothing.")
    ] = field(default_factory=dict, kw_only=True)
    contrast: Annotated[Contrast | None, about("With `versus`, why it is not the rival.")] = field(
        default=None, kw_only=True
    )
    hidden: Annotated[Hidden | None, about("With `hide`, the answer before hiding.")] = field(
        default=None, kw_only=True
    )
    findings: Annotated[
        tuple[Finding, ...] | None,
        _IF_ASKED,
        about("With a normal class, the defects that were found, the worst first."),
    ] = field(default=None, kw_only=True)
    decision: Annotated[
        Decision | None, about("What to do with the photo. It needs `miss_rate` or a normal class.")
    ] = field(default=None, kw_only=True)


def dump(answer: _Json, heatmap: HeatmapEncoding = "png") -> dict[str, Any]:
    return adapter(type(answer)).dump_python(answer, mode="json", by_alias=True, context=heatmap)
