"""The studio's routes. It answers only at its secret address, and knows photos by their keys."""

import hmac
import io
import secrets
import socket
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import uvicorn
from fastapi import Body, FastAPI, Request, Response
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from PIL import Image
from pydantic import TypeAdapter, ValidationError

from cave.bundle.manifest import read_manifest
from cave.errors import CaveError, OptionError, describe
from cave.pictures.encoding import data_uri
from cave.progress import Progress, reporting
from cave_training.edits.log import Edit, Place
from cave_training.edits.saving import save
from cave_training.studio import viewing
from cave_training.studio.review import Review
from cave_training.studio.turning import Turning, pictures_of

HOST, PAGE = "127.0.0.1", Path(__file__).parent / "page"
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
Json = Annotated[dict[str, Any], Body()]
Text = Annotated[str, Body(embed=True)]


def listen(port: int) -> socket.socket:
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        raise OptionError(
            f"cannot listen on port {port}: {error.strerror}; give another --port"
        ) from None


def serve(app: FastAPI, listener: socket.socket) -> None:
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


def new_app(review: Review, suggest: Callable[[], Path], port: int) -> tuple[FastAPI, str]:
    """Build the web app, and return its address. `suggest` gives a free name for a new bundle.

    The token is in the path, since a browser would send a cookie to every port of this machine.
    """
    app, token = FastAPI(openapi_url=None), secrets.token_hex(24)
    app.mount(f"/{token}", _routes(review, suggest))

    @app.middleware("http")
    async def guard(request: Request, call: Callable[[Request], Awaitable[Response]]) -> Response:
        given = request.scope["path"].removeprefix("/").partition("/")[0]
        if _is_foreign(request):
            reply = _problem(403, "the studio answers only its own page")
        elif not hmac.compare_digest(given.encode(), token.encode()):
            reply = _problem(403, "open the whole address that `cave-train studio` last printed")
        else:
            reply = await call(request)
        reply.headers.update(HEADERS)
        return reply

    return app, f"http://{HOST}:{port}/{token}/"


def _routes(review: Review, suggest: Callable[[], Path]) -> FastAPI:
    app, session, lock = FastAPI(openapi_url=None), review.session, threading.Lock()
    shelf, latest, turning = session.shelf, list[Progress](), Turning(review.model, session)
    app.exception_handler(CaveError)(lambda _, error: _problem(422, str(error)))
    app.exception_handler(OSError)(lambda _, error: _problem(422, str(error)))
    app.exception_handler(ValidationError)(lambda _, error: _problem(422, describe(error)))
    # A file that the studio's folder lacks comes from the Explain page.
    app.mount("/page", StaticFiles(directory=PAGE, packages=[("cave_service", "page")]))
    app.get("/")(lambda: FileResponse(PAGE / "index.html"))

    def note(event: Progress) -> None:
        latest[:] = [event]

    @contextmanager
    def turn() -> Iterator[None]:
        with lock, reporting(note):
            try:
                yield
            finally:
                latest.clear()

    @app.get("/progress")
    async def progress() -> str:
        return "".join(map(str, latest))

    @app.get("/state")
    def state() -> dict[str, Any]:
        with turn():
            return review.state() | {"out": str(suggest())}

    @app.get("/directions")
    def directions() -> dict[str, Any]:
        with turn():
            return turning.state()

    @app.get("/directions/mesh")
    def forming(name: str) -> list[str]:
        with turn():
            views, poses = turning.posed(name)
        return pictures_of(views, poses)  # It takes seconds, so the next key must not wait for it.

    @app.post("/decisions")
    def decide(entry: Json) -> dict[str, Any]:
        if "photo" in entry:
            entry["photo"] = shelf.shot(str(entry["photo"]))
        if isinstance(folder := entry.get("folder"), str):
            entry["folder"] = str(Path(folder.strip()).expanduser().absolute())
        edit: Edit = TypeAdapter(Edit).validate_python(entry)
        with turn():
            review.decide(edit)
        return state()

    @app.post("/undo")
    def undo(decision: Text) -> dict[str, Any]:
        with turn():
            review.undo(decision)
        return state()

    @app.post("/save")
    def save_as(out: Text) -> dict[str, Any]:
        folder, bundle = Path(out.strip()).expanduser(), review.model.bundle
        for kept in bundle.folder, review.data:
            if folder.resolve().is_relative_to(kept.resolve()):
                raise OptionError(f"the studio never writes in {kept}: name another folder")
        with turn():
            if folder.exists():
                raise OptionError(f"{folder.absolute()} exists: name a new folder")
            save(session, bundle, review.dataset, folder, force=False)
        return state() | {"saved": str(folder), "warnings": read_manifest(folder).warnings}

    @app.get("/photos/{key}")
    def photo(key: str, side: int = viewing.LONGEST, x: int | None = None, y: int = 0) -> Response:
        """Send a photo, or its patch around `x` and `y`, encoded anew so that only pixels leave."""
        found, content = Image.new("RGB", (viewing.PATCH,) * 2, viewing.GREY), io.BytesIO()
        if (item := shelf.find(key)) and x is None:
            found = viewing.picture(item, side)
        elif item and x is not None:
            found = viewing.patch(*shelf.located(Place(photo=shelf.shot(key), x=x, y=y)))
        found.save(content, "JPEG", quality=88)
        return Response(content.getvalue(), media_type="image/jpeg")

    @app.get("/photos/{key}/explanation")
    def explanation(key: str) -> dict[str, Any]:
        with turn():
            item, shot = shelf.need(key), shelf.shot(key)
            answer, outlined = (
                viewing.explain(review.model, session, key),
                viewing.outlined(session, item),
            )
        # If only a copy is left, its `box` stands for the `original` one, which a decision names.
        facts = {
            "file": shot.path or shot.name,
            "label": review.label_of(key),
            "original": shot.box,
        }
        return {
            "answer": answer.to_dict(),
            "picture": data_uri(outlined, "JPEG"),
            "box": item.box,
            **facts,
        }

    return app


def _is_foreign(request: Request) -> bool:
    """Tell another site's page, which can reach loopback directly or by a name pointed there."""
    headers, host = request.headers, request.headers.get("host", "")
    return (
        host.rsplit(":", 1)[0] not in (HOST, "localhost")
        or headers.get("origin", f"http://{host}") != f"http://{host}"
        or headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
    )


def _problem(status: int, detail: str) -> Response:
    return JSONResponse({"detail": detail}, status)
