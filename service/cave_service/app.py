"""Assemble the FastAPI application."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from concurrent.futures import Future

from fastapi import Depends, FastAPI, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi.security import APIKeyHeader, HTTPBearer
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException

import cave
from cave.errors import quoted
from cave_service.logs import log
from cave_service.problems import Problem
from cave_service.settings import Settings
from cave_service.state import Models, Service
from cave_service.web import (
    concept_routes,
    inference_routes,
    operation_routes,
    page_routes,
    photo_routes,
)
from cave_service.web.keys import KeyCheck
from cave_service.web.reach import check_host
from cave_service.web.recording import Recording
from cave_service.web.sending import Sending


def create_app(settings: Settings, model: Models | Future[Models]) -> FastAPI:
    """Create the app for one `model` or several. With a future, probes answer while they load."""
    if not isinstance(model, Future):
        loaded, model = model, Future()
        model.set_result(loaded)
    service = Service(settings, model)

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        upkeep = asyncio.create_task(service.run())
        yield
        upkeep.cancel()
        await asyncio.wait([upkeep])
        service.close()
        log.info("Stopped")

    guards = [Depends(check_host), Depends(KeyCheck(settings.api_keys))]
    if settings.api_keys:  # these only give the docs page its Authorize button
        guards += [
            Depends(HTTPBearer(auto_error=False)),
            Depends(APIKeyHeader(name="X-API-Key", auto_error=False)),
        ]
    app = FastAPIOffline(
        title="CAVE",
        summary="An image classifier that shows why.",
        version=cave.__version__,
        lifespan=lifespan,
        redoc_url=None,
        redirect_slashes=False,  # curl shows nothing for a redirect
        swagger_ui_parameters={"validatorUrl": None},
    )
    app.state.service = service
    for routes in (photo_routes, concept_routes, operation_routes, inference_routes):
        app.include_router(routes.router, dependencies=guards)
    app.include_router(operation_routes.open_router)
    app.include_router(inference_routes.open_router)
    app.include_router(page_routes.router)
    app.add_exception_handler(cave.CaveError, _refuse)
    app.add_exception_handler(HTTPException, _refuse)
    app.add_middleware(Sending, capacity=settings.answer_memory, seconds=settings.answer_seconds)
    app.add_middleware(Recording, metrics=service.metrics)
    if settings.cors_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=settings.cors_origins,
            allow_methods=["GET", "POST"],
            allow_headers=["Authorization", "If-None-Match", "X-API-Key", "X-Request-ID"],
            expose_headers=["ETag", "Retry-After", "X-Cache", "X-Request-ID"],
        )
    return app


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        code = {404: "no_such_route", 405: "wrong_method"}.get(error.status_code, "bad_request")
        detail = f"{request.method} {quoted(request.scope['path'])} is not served: see /docs"
        if allowed := (error.headers or {}).get("Allow"):
            detail += f", or use {allowed}"
        error = Problem(error.status_code, code, detail, error.headers)
    assert isinstance(error, cave.CaveError)
    problem = Problem.of(error)
    request.scope["cave.problem"] = problem.code
    return problem.response(request.scope["path"])
