"""GET /model, /models, the probes and the metrics. Being `async`, they wait for no thread."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from cave.photos.box import MIN_SIDE
from cave_service.problems import Problem, not_ready
from cave_service.state import Service
from cave_service.web import schemas
from cave_service.web.options import ModelQuery

router = APIRouter(tags=["Operations"])
open_router = APIRouter(tags=["Operations"])  # these never need an API key


@router.get("/model", responses=schemas.problems(401, 409, 503))
async def model(request: Request, model: ModelQuery = None) -> schemas.ModelDescription:
    """The loaded model, where it runs, its measured figures, and the service's limits."""
    service: Service = request.app.state.service
    loaded = (await service.served(model or None)).model
    manifest, extractor = loaded.bundle.manifest, loaded.engine.extractor
    head = loaded.engine.head
    limits = {"max_bytes", "max_jpeg_megapixels", "max_megapixels", "queue_length", "queue_seconds"}
    limits |= {"max_photos", "max_tiles"}
    return schemas.ModelDescription(
        name=loaded.name,
        version=loaded.version,
        terms=manifest.terms,
        classes=loaded.classes,
        concepts=loaded.concepts_per_class,
        most_listed=loaded.most_listed,
        input_size=[manifest.framing.height, manifest.framing.width],
        poses=manifest.poses,
        device=extractor.device,
        provider=extractor.provider,
        precision=extractor.precision,
        payment=manifest.payment,
        threshold=manifest.calibration.threshold,
        threshold_basis=manifest.threshold_basis,
        normal=manifest.normal,
        least_miss_rate=head.conformal and head.conformal.least_rate(head.classes, head.normal),
        miss_rate=getattr(head, "miss_rate", None),
        false_alarm_rate=getattr(head, "false_alarm_rate", None),
        edits=manifest.edits,
        figures=manifest.figures,
        data=manifest.data,
        limits=service.settings.model_dump(include=limits) | {"min_side": MIN_SIDE},
    )


@router.get("/models", responses=schemas.problems(401, 503))
async def models(request: Request) -> schemas.ServedModels:
    """The models that `model` chooses among, with the default one first."""
    service: Service = request.app.state.service
    default = await service.served(None)
    listed = [
        schemas.ServedModel(
            name=each.model.name,
            version=each.model.version,
            default=each is default,
            folder=each.folder.name,
        )
        for each in service.registry.loaded
    ]
    return schemas.ServedModels(models=listed)


@open_router.get("/healthz", responses=schemas.problems(503))
async def healthz(request: Request) -> schemas.Health:
    """200 while the process lives, unless it has failed and is about to exit."""
    if request.app.state.service.failure:
        raise Problem(503, "stopping", "the service has failed, and its log says why")
    return schemas.Health()


@open_router.get("/readyz", responses=schemas.problems(503))
async def readyz(request: Request) -> schemas.Readiness:
    """200 once the model is loaded and warm. A Redis fault shows here, but does not fail it."""
    service: Service = request.app.state.service
    await healthz(request)
    if service.loaded is None:
        raise not_ready()
    return schemas.Readiness(cache=service.loaded.renders.state)


@router.get("/metrics", response_class=PlainTextResponse, responses=schemas.problems(401))
async def metrics(request: Request) -> Response:
    """Prometheus text."""
    registry = request.app.state.service.metrics.registry
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)
