"""What the OpenAPI document says about each route, but for the library's own answers."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from cave.bundle.atlas import ConceptFacts, MeasuredOn, ShapeFacts
from cave.bundle.manifest import Poses
from cave.extractor.network import Precision
from cave.head.base import Rule
from cave.schema import adapter
from cave_service.problems import PROBLEM_JSON


class ClassSummary(BaseModel):
    name: str
    concepts: int
    consistency: float | None = Field(description="The mean 3D-C of its concepts.")


class Classes(BaseModel):
    classes: list[ClassSummary]


class AtlasConcept(ConceptFacts):
    id: str
    index: int
    colour: str
    badge: int


class ClassConcepts(BaseModel):
    name: str = Field(serialization_alias="class")
    measured_on: MeasuredOn
    shape: ShapeFacts | None = Field(description="In a model of close-ups, how its 3D was tested.")
    concepts: list[AtlasConcept]


class ModelDescription(BaseModel):
    name: str
    version: str
    terms: str
    classes: list[str]
    concepts: int = Field(description="For each class.")
    most_listed: int = Field(description="The most `concepts` that a request may ask for.")
    input_size: list[int] = Field(description="Height and width.")
    poses: Poses = Field(
        description="Where training's viewpoints came from. With `none`, the concepts follow the "
        "object's 2D layout, and 3D consistency and pose are null."
    )
    device: str
    provider: str
    precision: Precision
    payment: Rule = Field(
        description="What a cell adds to a logit: its `lead` over every other class, its "
        "`match` to the concept, or its share of the `gate` times its score for the class."
    )
    threshold: float = Field(description="The least recognition score that earns a label.")
    threshold_basis: str = Field(description="How that was set.")
    normal: str | None = Field(description="The class that is the absence of the others, if any.")
    least_miss_rate: float | None = Field(description="Null if it supports no `miss_rate`.")
    miss_rate: float | None = Field(description="With a normal class, the default, if it has one.")
    false_alarm_rate: float | None = Field(description="With a normal class, the default.")
    edits: list[str] = Field(description="What `cave-train edit` has changed since training.")
    figures: dict[str, Any] = Field(description="As measured for the model's card.")
    data: dict[str, Any]
    limits: dict[str, int | float]


class ServedModel(BaseModel):
    name: str
    version: str
    default: bool
    folder: str = Field(description="Its folder's name, which picks it too.")


class ServedModels(BaseModel):
    models: list[ServedModel]


class Health(BaseModel):
    status: Literal["ok"] = "ok"


class Readiness(Health):
    cache: Literal["redis", "memory", "degraded"]


class ProblemBody(BaseModel):
    type: str
    status: int
    title: str
    code: str = Field(description="Stable: match on this.")
    detail: str = Field(description="The cause and the remedy.")


_PROBLEMS = {
    400: "No image, a damaged image, or a malformed body",
    401: "The API key is missing or wrong",
    403: "This caller may not see that",
    404: "No such class or concept",
    408: "The upload took too long",
    409: "No model of that name or version is served",
    413: "Too many bytes, pixels or photos",
    415: "Not a supported image format",
    422: "A bad option, or a photo or box that is too small",
    503: "Busy or not ready: wait for `Retry-After` seconds",
}
BINARY = {"schema": {"type": "string", "format": "binary"}}


def problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    content = {PROBLEM_JSON: {"schema": ProblemBody.model_json_schema()}}
    return {status: {"description": _PROBLEMS[status], "content": content} for status in statuses}


def query_parameters(options: type) -> list[dict[str, Any]]:
    return [
        {"name": name, "in": "query", "description": schema["description"], "schema": schema}
        for name, schema in _properties(options).items()
    ]


def photo_operation(options: type) -> dict[str, Any]:
    """Describe a photo route's input. It streams its own body, so FastAPI cannot work it out."""
    fields = _properties(options)
    corners = {"type": "array", "items": {"type": "number"}, "minItems": 4, "maxItems": 4}
    image = {"type": "string", "description": "The photo's file as base64, or a data: URI."}

    if "box" in fields:
        anything = {"type": "array", "items": {"anyOf": [{"type": "string"}, corners]}}
        fields["box"] = {"anyOf": [fields["box"], corners]}
        fields["hide"] = {"anyOf": [fields["hide"], corners, anything]}
    # The docs page fills a form's fields with made-up values, so the form lists only the file.
    form = {"type": "object", "required": ["file"], "properties": {"file": BINARY["schema"]}}
    keys = {"type": "object", "required": ["image"], "properties": {"image": image, **fields}}
    content = {
        "multipart/form-data": {
            "schema": form | {"description": "The options may be fields of the form too."}
        },
        "application/octet-stream": BINARY,
        "application/json": {
            "schema": keys | {"additionalProperties": False},
            "example": {"image": "<base64>"},
        },
    }
    return {
        "parameters": query_parameters(options),
        "requestBody": {"required": True, "content": content},
    }


def batch_operation(options: type) -> dict[str, Any]:
    files = {"file": {"type": "array", "items": BINARY["schema"]}}
    form = {"schema": {"type": "object", "required": ["file"], "properties": files}}
    return {
        "parameters": query_parameters(options),
        "requestBody": {"required": True, "content": {"multipart/form-data": form}},
    }


def _properties(options: type) -> dict[str, dict[str, Any]]:
    """Return the options' schemas, without "or null" or defaults that the docs page would send."""
    properties = {}
    for name, schema in adapter(options).json_schema()["properties"].items():
        kind = schema.pop("anyOf", [{}])[0]
        if (default := schema.pop("default")) is not None:
            schema["description"] += f" Default: `{str(default).lower()}`."
        properties[name] = schema | kind
    return properties
