"""The Open Inference Protocol, under /v2, and KServe's first protocol, under /v1."""

import asyncio
import json
import uuid
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from fastapi import APIRouter, Request, Response

import cave
from cave.errors import quoted
from cave_service.problems import Problem
from cave_service.state import Service
from cave_service.web import intake, tensors
from cave_service.web.operation_routes import healthz, readyz
from cave_service.web.options import ClassifyOptions, ExplainOptions, PhotoOptions, parse_options
from cave_service.web.work import Work, received

T = TypeVar("T")
# The protocols have references of their own.
router, open_router = APIRouter(include_in_schema=False), APIRouter(include_in_schema=False)

_MODEL, _VERSION = "/v2/models/{name}", "/v2/models/{name}/versions/{version}"
_OUTPUTS = {  # each one's type, and whether it has a value for each class
    "label": ("BYTES", False),
    "confidence": ("FP32", False),
    "probabilities": ("FP32", True),
    "logits": ("FP32", True),
    "answer": ("BYTES", False),
}
_THE_PROTOCOLS = {"binary_data_output", "content_type", "priority", "timeout"}  # not options
_INSTANCES = 'send {"instances": [{"image": "<base64>"}]}'


@open_router.get("/v2/health/live")
async def live(request: Request) -> Any:
    await healthz(request)
    return {"live": True}


@open_router.get("/v2/health/ready")
async def ready(request: Request) -> Any:
    await readyz(request)
    return {"ready": True}


@router.get("/v2")
async def server() -> Any:
    return {"name": "cave", "version": cave.__version__, "extensions": ["binary_tensor_data"]}


@router.get("/v1/models")
@router.get("/v2/models")
async def models(request: Request) -> Any:
    service: Service = request.app.state.service
    await service.served(None)
    names = [each.model.name for each in service.registry.loaded]
    folders = [each.folder.name for each in service.registry.loaded]
    return {"models": names if len(set(names)) == len(names) else folders}


@router.get("/v1/models/{name}")
@router.get(f"{_MODEL}/ready")
@router.get(f"{_VERSION}/ready")
async def model_ready(request: Request) -> Any:
    await readyz(request)
    return {"name": (await _model(request)).name, "ready": True}


@router.get(_MODEL)
@router.get(_VERSION)
async def metadata(request: Request) -> Any:
    model = await _model(request)
    return {
        "name": model.name,
        "versions": [model.version],
        "platform": "cave",
        "inputs": [{"name": "image", "datatype": "BYTES", "shape": [-1]}],
        "outputs": [
            {"name": name, "datatype": kind, "shape": [-1, len(model.classes)] if wide else [-1]}
            for name, (kind, wide) in _OUTPUTS.items()
        ],
        "parameters": {"classes": json.dumps(model.classes)},
    }


@router.post(f"{_MODEL}/infer")
@router.post(f"{_VERSION}/infer")
async def infer(request: Request) -> Response:
    length = request.headers.get(tensors.JSON_LENGTH)
    most = request.app.state.service.settings.max_photos
    _refuse_compression(request)
    async with received(request, "multipart" if length else "json", "classify", True) as body:
        asked, images = await asyncio.to_thread(
            tensors.read_inference, body.getvalue(), length, most
        )
        body.close()
        tensors.check_outputs(asked, _OUTPUTS)
        work = await _plan(request, ClassifyOptions, asked.parameters or {})
        answers = await _all(work, lambda image: work.classify(image).to_dict(), images)
    head = {"model_name": work.model.name, "model_version": work.model.version}
    outputs: dict[str, Any] = {
        "label": [answer["label"] or "" for answer in answers],
        "confidence": np.array([answer["confidence"] for answer in answers]),
        **{n: np.array([[*a[n].values()] for a in answers]) for n in ("probabilities", "logits")},
        "answer": list(map(json.dumps, answers)),
    }
    return tensors.write_inference(asked, head | {"id": asked.id or uuid.uuid4().hex}, outputs)


@router.post("/v1/models/{name}:predict")
async def predict(request: Request) -> Response:
    def job(work: Work, image: bytes) -> Any:
        return work.classify(image).to_dict()

    return await _for_instances(request, "classify", ClassifyOptions, job, "predictions")


@router.post("/v1/models/{name}:explain")
async def explain(request: Request) -> Response:
    def job(work: Work, image: bytes) -> Any:
        return work.explain(image).to_dict(work.options.heatmap)

    return await _for_instances(request, "explain", ExplainOptions, job, "explanations")


async def _for_instances(
    request: Request,
    lane: str,
    kind: type[PhotoOptions],
    job: Callable[[Work, bytes], Any],
    key: str,
) -> Response:
    _refuse_compression(request)
    async with received(request, "json", lane, several=True) as body:
        images, keys, parameters = await asyncio.to_thread(_read_instances, body.getvalue())
        body.close()
        work = await _plan(request, kind, parameters)
        # All the answers are held until the last is made, and each may be 100 MB of exact maps.
        if len(images) > 1 and getattr(work.options, "heatmap", None) == "npy":
            raise cave.OptionError("heatmap=npy takes one instance a request")
        if getattr(work.options, "format", "json") != "json":
            raise cave.OptionError("this protocol answers in JSON: for format=png, use /explain")
        answers = await _all(work, lambda image: json.dumps(job(work, image)), images)
    for number, own in keys.items():
        answers[number] = f'{{"key": {json.dumps(own)}, {answers[number][1:]}'
    return Response(f'{{"{key}": [{", ".join(answers)}]}}', media_type="application/json")


def _read_instances(body: bytes) -> tuple[list[bytes], dict[int, Any], dict[str, Any]]:
    """Return the photos, the keys of those that have one, and the parameters."""
    content, images, keys = intake.read_json(body, how=_INSTANCES), [], {}
    instances, parameters = content.get("instances"), content.get("parameters") or {}
    if not (instances and isinstance(instances, list) and isinstance(parameters, dict)):
        raise Problem(400, "no_image", f"the JSON has no list of instances: {_INSTANCES}")
    for number, instance in enumerate(instances):
        if isinstance(instance, dict) and len(instance) > 1 and "key" in instance:
            keys[number] = instance.pop("key")
        while isinstance(instance, dict) and len(instance) == 1:  # {"image": {"b64": ...}} too
            (instance,) = instance.values()
        if not isinstance(instance, str):
            detail = f"an instance holds only a photo: {_INSTANCES}, with options in `parameters`"
            raise Problem(400, "no_image", detail)
        images.append(intake.from_base64(instance))
    return images, keys, parameters


async def _model(request: Request) -> cave.Model:
    service: Service = request.app.state.service
    name, version = request.path_params["name"], request.path_params.get("version")
    try:
        model = (await service.served(name)).model
        if version and version != model.version:
            other = (await service.served(version)).model
            if other.name != model.name or other.version != version:
                raise Problem(409, "other_model", f"{quoted(name)} is version {model.version}")
            model = other
    except Problem as problem:  # here a model is a path, so a missing one is 404
        if problem.status != 409:
            raise
        raise Problem(404, problem.code, str(problem).partition(", or leave")[0]) from None
    return model


async def _plan(request: Request, kind: type[PhotoOptions], parameters: dict[str, Any]) -> Work:
    pairs = [pair for pair in parameters.items() if pair[0] not in _THE_PROTOCOLS]
    options = parse_options(kind, [*request.query_params.multi_items(), *pairs])
    if options.model:
        raise cave.OptionError("the path names the model here: leave `model` out")
    return Work.on(request, await _model(request), options)


async def _all(work: Work, job: Callable[[bytes], T], images: list[bytes]) -> list[T]:
    """Answer for every photo or fail, since neither protocol has an error for one of several."""
    answers = []
    for number, result in enumerate(await work.run_all(job, images), 1):
        if isinstance(result, Problem):
            raise Problem(result.status, result.code, f"photo {number}: {result}", result.headers)
        answers.append(result)
    return answers


def _refuse_compression(request: Request) -> None:
    if request.headers.get("content-encoding", "identity") != "identity":
        detail = "a compressed body is not read, since photos do not shrink: send it as it is"
        raise Problem(415, "unsupported_format", detail)
