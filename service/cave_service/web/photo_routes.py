"""POST /classify, /explain, /preview and /batch."""

import io
import json
from collections.abc import Callable
from typing import Any

from fastapi import APIRouter, Request, Response

from cave import Classification, Explanation
from cave_service.problems import Problem
from cave_service.web import intake, schemas
from cave_service.web.options import ClassifyOptions, ExplainOptions, PhotoOptions, parse_options
from cave_service.web.work import Work, received, too_many

router = APIRouter(tags=["Photos"])
LINES = "application/x-ndjson"
_BLANK = "", "string"
_PROBLEMS = schemas.problems(400, 401, 408, 409, 413, 415, 422, 503)


@router.post(
    "/classify",
    response_model=Classification,
    responses=_PROBLEMS,
    openapi_extra=schemas.photo_operation(ClassifyOptions),
)
async def classify(request: Request) -> Response:
    """The photo's class, and the concepts that add up to its logit."""

    def job(work: Work, image: bytes) -> Response:
        return _json(work.classify(image).to_dict())

    return await _serve(request, "classify", ClassifyOptions, job)


@router.post(
    "/explain",
    response_model=Explanation,
    responses={200: {"content": {"image/png": schemas.BINARY}}, **_PROBLEMS},
    openapi_extra=schemas.photo_operation(ExplainOptions),
)
async def explain(request: Request) -> Response:
    """All that `/classify` returns, with a heatmap for each concept and an overlay."""

    def job(work: Work, image: bytes) -> Response:
        answer = work.explain(image)
        with work.service.metrics.timed("explain", "encode"):
            if work.options.format == "json":
                return _json(answer.to_dict(work.options.heatmap))
            picture = io.BytesIO()
            answer.picture().save(picture, "PNG", compress_level=3)
            return Response(picture.getvalue(), media_type="image/png")

    return await _serve(request, "explain", ExplainOptions, job)


@router.post(
    "/preview",
    response_class=Response,
    responses={200: {"content": {"image/jpeg": schemas.BINARY}}, **_PROBLEMS},
    openapi_extra=schemas.photo_operation(PhotoOptions),
)
async def preview(request: Request) -> Response:
    """The photo as the model sees it, at most 1,024 px long, for clients that cannot decode it."""

    def job(work: Work, image: bytes) -> Response:
        picture = io.BytesIO()
        work.model.preview(image).save(picture, "JPEG", quality=90)
        return Response(picture.getvalue(), media_type="image/jpeg")

    return await _serve(request, "classify", PhotoOptions, job)


@router.post(
    "/batch",
    response_class=Response,
    responses={200: {"content": {"text/plain": {}, LINES: schemas.BINARY}}, **_PROBLEMS},
    openapi_extra=schemas.batch_operation(ClassifyOptions),
)
async def batch(request: Request) -> Response:
    """A line of JSON for each photo, in order: `file`, and `/classify`'s answer or an `error`."""
    if intake.kind_of(request.headers) != "multipart":
        raise Problem(400, "no_image", f"this is not a multipart body: {intake.HOW_MANY}")
    most = request.app.state.service.settings.max_photos
    async with received(request, "multipart", "classify", several=True) as body:
        files, fields = await intake.read_form(request.headers, body, most, too_many(most))
        # The reference's form sends a row that has no file as text.
        fields = [(name, value) for name, value in fields if name != "file" or value not in _BLANK]
        if not files:
            raise Problem(400, "no_image", f"the form holds no file: {intake.HOW_MANY}")
        options = parse_options(ClassifyOptions, request.query_params.multi_items() + fields)
        work, images = await Work.plan(request, options), [file.content for file in files]
        results = await work.run_all(lambda image: work.classify(image).to_dict(), images)
    lines = [
        {"file": file.name}
        | ({"error": str(result), "code": result.code} if isinstance(result, Problem) else result)
        for file, result in zip(files, results, strict=True)
    ]
    # The reference's page asks for text, since it would parse any JSON type as one value.
    kind = "text/plain" if request.headers.get("accept") == "text/plain" else LINES
    return Response("".join(f"{json.dumps(line)}\n" for line in lines), media_type=kind)


async def _serve(
    request: Request,
    lane: str,
    kind_of_options: type[PhotoOptions],
    job: Callable[[Work, bytes], Response],
) -> Response:
    kind = intake.kind_of(request.headers)
    async with received(request, kind, lane) as body:
        upload = await intake.unpack(kind, request.headers, body)
        request.app.state.service.settings.limits.check_bytes(len(upload.image))
        pairs = request.query_params.multi_items() + upload.options
        work = await Work.plan(request, parse_options(kind_of_options, pairs))
        return await work.run(lambda image: job(work, image), upload.image)


def _json(content: dict[str, Any]) -> Response:
    return Response(json.dumps(content, allow_nan=False), media_type="application/json")
