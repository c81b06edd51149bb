"""GET /concepts, /concepts/{class}, and a class's mesh and examples."""

import hashlib
from typing import Annotated

from fastapi import APIRouter, Path, Request, Response
from starlette.convertors import PathConvertor, register_url_convertor
from starlette.exceptions import HTTPException

from cave import Model
from cave.errors import NotFoundError, quoted
from cave.pictures.palette import colour
from cave_service.cache.renders import MeshRequest
from cave_service.problems import Problem
from cave_service.registry import Loaded
from cave_service.web import schemas
from cave_service.web.body import hung_up
from cave_service.web.options import ExamplesOptions, MeshOptions, ModelQuery, parse_options
from cave_service.web.reach import shows_examples


class _Label(PathConvertor):
    regex = ".*[^/]"


register_url_convertor("label", _Label())
router = APIRouter(tags=["Concepts"], responses=schemas.problems(401, 403, 409, 503))

ClassName = Annotated[str, Path(description="A class, in any letter case.", examples=["car"])]
_MEDIA_TYPES = {
    "png": "image/png",
    "glb": "model/gltf-binary",
    "ply": "application/octet-stream",
    "json": "application/json",
}


@router.get("/concepts")
async def classes(request: Request, model: ModelQuery = None) -> schemas.Classes:
    """Each class, with its number of concepts and their mean 3D consistency."""
    return schemas.Classes(
        classes=[
            schemas.ClassSummary(name=a.name, concepts=len(a.concepts), consistency=a.consistency)
            for a in (await _loaded(request, model)).model.bundle.atlas
        ]
    )


@router.get(
    "/concepts/{name:label}/mesh",
    response_class=Response,
    responses={
        200: {
            "content": dict.fromkeys(_MEDIA_TYPES.values(), schemas.BINARY)
            | {"application/json": {}}
        },
        304: {"description": "`If-None-Match` holds the current `ETag`"},
        **schemas.problems(404, 422),
    },
    openapi_extra={"parameters": schemas.query_parameters(MeshOptions)},
)
async def mesh(request: Request, name: ClassName) -> Response:
    """The class's mesh, painted with where its concepts' relevance lands."""
    loaded = await _loaded(request, request.query_params.get("model"))
    label = loaded.model.class_index(name)
    options = parse_options(MeshOptions, request.query_params.multi_items())
    _check_concept(loaded.model, label, options.concept)
    asked = {key: value for key, value in vars(options).items() if key != "model"}
    private = loaded.model.bundle.atlas[label].colours is not None and not shows_examples(request)
    wanted = MeshRequest(label, **asked, blurred=private)

    # The tag is weak, since two replicas' image libraries may encode one picture differently.
    tag = f'"{hashlib.sha256(loaded.renders.key(wanted).encode()).hexdigest()[:24]}"'
    headers = {"ETag": f"W/{tag}", "Cache-Control": "no-cache", "X-Cache": "hit"}
    known = [
        t.strip().removeprefix("W/") for t in request.headers.get("if-none-match", "").split(",")
    ]
    if tag in known or "*" in known:
        return Response(status_code=304, headers=headers)
    content, hit = await loaded.renders.get(wanted, lambda: hung_up(request))
    headers["X-Cache"] = "hit" if hit else "miss"
    return Response(content, headers=headers, media_type=_MEDIA_TYPES[options.format])


@router.get(
    "/concepts/{name:label}/examples",
    response_class=Response,
    responses={200: {"content": {"image/jpeg": schemas.BINARY}}, **schemas.problems(404, 422)},
    openapi_extra={"parameters": schemas.query_parameters(ExamplesOptions)},
)
async def examples(request: Request, name: ClassName) -> Response:
    """A concept's best patches from the training photos: squares side by side, the best first."""
    model = (await _loaded(request, request.query_params.get("model"))).model
    label = model.class_index(name)
    concept = parse_options(ExamplesOptions, request.query_params.multi_items()).concept
    _check_concept(model, label, concept)
    if (label, concept) in model.bundle.atlas.examples and not shows_examples(request):
        raise Problem(
            403,
            "private_examples",
            "patches of the training photos are shown only on this service's own machine: its "
            "operator can set CAVE_API_KEYS, or CAVE_PUBLIC_EXAMPLES=true",
        )
    if not (strip := model.bundle.atlas.examples.get((label, concept))):
        raise NotFoundError(
            f"this model holds no example patches of concept {concept}: "
            "`examples` in /concepts/{class} counts each concept's"
        )
    return Response(strip, media_type="image/jpeg", headers={"Cache-Control": "no-cache"})


# This route comes last, since a name may hold a slash, and so would take in "car/mesh".
@router.get("/concepts/{name:label}", responses=schemas.problems(404, 422))
async def concepts(
    request: Request, name: ClassName, model: ModelQuery = None
) -> schemas.ClassConcepts:
    """A class's concepts, in the order of their indices."""
    loaded = (await _loaded(request, model)).model
    if "/" in name and not any("/" in known for known in loaded.classes):
        raise HTTPException(404)
    atlas, withheld = loaded.atlas(name), {} if shows_examples(request) else {"examples": 0}
    listed = [
        schemas.AtlasConcept(
            id=f"{atlas.name}/{i}",
            index=i,
            colour=colour(i),
            badge=atlas.badge(i),
            **facts.model_dump() | withheld,
        )
        for i, facts in enumerate(atlas.concepts)
    ]
    return schemas.ClassConcepts(
        name=atlas.name, measured_on=atlas.measured_on, shape=atlas.shape, concepts=listed
    )


def _check_concept(model: Model, label: int, concept: int | None) -> None:
    count = len(model.bundle.atlas[label].concepts)
    if concept is not None and not 0 <= concept < count:
        raise NotFoundError(
            f"there is no concept {quoted(concept)}; this class has 0 to {count - 1}, "
            f"and the classes are {', '.join(model.classes)}"
        )


async def _loaded(request: Request, model: str | None) -> Loaded:
    return await request.app.state.service.served(model or None)
