"""The studio's routes. It answers only its own page, and knows photos only by their numbers."""

import io
import socket
import threading
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import uvicorn
from fastapi import Body, FastAPI, Request, Response
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from PIL import ImageDraw
from pydantic import TypeAdapter, ValidationError

from cave.errors import CaveError, OptionError, describe
from cave.photos.box import Box
from cave.photos.decoding import Photo
from cave_training.data.dataset import Object
from cave_training.edits.log import Edit, Exclude, Label, Name, Off
from cave_training.studio.review import Review
from cave_training.studio.saving import save

HOST, PAGE = "127.0.0.1", Path(__file__).parent / "page"
PATCH = 128  # a patch's side, in pixels
REACH = 0.16  # A patch reaches this share of the object's long side on each side of its spot.
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",  # The same number means another photo in another studio.
}
Json = Annotated[dict[str, Any], Body()]


def listen(port: int) -> socket.socket:
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        raise OptionError(
            f"cannot listen on port {port}: {error.strerror}; give another --port"
        ) from None


def serve(app: FastAPI, listener: socket.socket) -> None:
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


def new_app(review: Review, suggest: Callable[[], Path]) -> FastAPI:
    """Build the studio's web app. `suggest` gives a free name for the new bundle."""
    app, session, turn = FastAPI(openapi_url=None), review.session, threading.Lock()
    app.middleware("http")(_only_own_page)
    app.exception_handler(CaveError)(lambda _, error: _problem(422, str(error)))
    app.exception_handler(OSError)(lambda _, error: _problem(422, str(error)))
    app.exception_handler(ValidationError)(lambda _, error: _problem(422, describe(error)))
    # A file that the studio's folder lacks comes from the Explain page.
    app.mount("/page", StaticFiles(directory=PAGE, packages=[("cave_service", "page")]))
    app.get("/")(lambda: FileResponse(PAGE / "index.html"))

    def item_of(number: object) -> Object:
        if not (isinstance(number, int) and 0 <= number < len(session.shelf.objects)):
            raise OptionError("there is no such photo")
        return session.shelf.objects[number]

    @app.get("/state")
    def state() -> dict[str, Any]:
        with turn:
            session.settle()
            return review.state() | {"out": str(suggest())}

    @app.post("/decisions")
    def decide(entry: Json) -> dict[str, Any]:
        with turn:
            if "photo" in entry:
                item_of(entry["photo"])
                entry["photo"] = session.shelf.shot(entry["photo"])
            if isinstance(folder := entry.get("folder"), str):
                entry["folder"] = str(Path(folder.strip()).expanduser().absolute())
            edit: Edit = TypeAdapter(Edit).validate_python(entry)
            if isinstance(edit, Name | Off):
                seen = review.places_of(edit.part, getattr(edit, "only", None))
                edit = edit.model_copy(update={"seen": seen})
            session.decide(edit)
        return state()

    @app.post("/labels", status_code=204)
    def label(photo: Annotated[int, Body()], label: Annotated[str | None, Body()] = None) -> None:
        """Label a new photo, or skip it if there is no label. This does not wait for a fit."""
        item_of(photo)
        shot = session.shelf.shot(photo)
        session.note(
            Label(do="label", photo=shot, label=label)
            if label
            else Exclude(do="exclude", photo=shot)
        )

    @app.post("/undo")
    def undo() -> dict[str, Any]:
        with turn:
            session.undo()
        return state()

    @app.post("/save")
    def save_as(out: Annotated[str, Body(embed=True)]) -> dict[str, Any]:
        folder = Path(out.strip()).expanduser()
        for kept in session.model.bundle.folder, session.data.path:
            if folder.resolve().is_relative_to(kept.resolve()):
                raise OptionError(f"the studio never writes in {kept}: name another folder")
        if folder.exists():
            raise OptionError(f"{folder.absolute()} exists: name a new folder")
        with turn:
            session.settle()
            save(session, folder)
        return state() | {"saved": str(folder)}

    @app.get("/photos/{number}")
    def photo(number: int, side: int = 1024, x: float | None = None, y: float = 0) -> Response:
        """Send a photo, or its patch around `x` and `y`, encoded anew so that only pixels leave."""
        item, content = item_of(number), io.BytesIO()
        region = item.photo.whole if x is None else _around(item, x, y)
        scale = (min(max(side, 16), 1024) if x is None else PATCH) / max(region.size)
        width, height = (max(1, round(length * scale)) for length in region.size)
        picture = Photo(item.photo.path).crop(region, (width, height))
        for colour, radius, line in (("black", 15, 4), ("white", 14, 2)) if x is not None else ():
            spot = ((np.array([x, y]) - region[:2]) * scale).tolist()
            ImageDraw.Draw(picture).circle(spot, radius, outline=colour, width=line)
        picture.save(content, "JPEG", quality=88)
        return Response(content.getvalue(), media_type="image/jpeg")

    @app.get("/photos/{number}/explanation")
    def explanation(number: int) -> dict[str, Any]:
        item = item_of(number)
        with turn:
            answer, label = session.explain(number), session.plan.labels.get(number, item.label)
            facts = {"file": session.shelf.shot(number).path, "avoided": session.avoided(number)}
        return {"answer": answer.to_dict(), "label": label, "box": answer.box, **facts}

    return app


async def _only_own_page(
    request: Request, call: Callable[[Request], Awaitable[Response]]
) -> Response:
    """Refuse other sites, whose pages can reach loopback directly or by a name pointed there."""
    headers, host = request.headers, request.headers.get("host", "")
    foreign = (
        host.rsplit(":", 1)[0] not in (HOST, "localhost")
        or headers.get("origin", f"http://{host}") != f"http://{host}"
        or headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
    )
    reply = (
        _problem(403, "the studio answers only its own page") if foreign else await call(request)
    )
    reply.headers.update(HEADERS)
    return reply


def _around(item: Object, x: float, y: float) -> Box:
    side = max(1, min(round(2 * REACH * max(item.box.size)), *item.photo.size))
    corner = np.nan_to_num([x - side / 2, y - side / 2]).clip(0, np.subtract(item.photo.size, side))
    left, top = corner.astype(int).tolist()
    return Box(left, top, left + side, top + side)


def _problem(status: int, detail: str) -> Response:
    return JSONResponse({"detail": detail}, status)
