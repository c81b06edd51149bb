"""GET /, and the page's own files. They never need an API key."""

from pathlib import Path

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import JSONResponse

from cave_service.web.operation_routes import healthz

router = APIRouter(include_in_schema=False)

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_FILES = {
    path.name: (path.read_bytes(), _TYPES[path.suffix])
    for path in (Path(__file__).parent.parent / "page").iterdir()
    if path.suffix in _TYPES
}
_HEADERS = {
    "Cache-Control": "no-cache",
    # The browser itself then refuses any request to another host.
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data: blob:; base-uri 'none'",
}


@router.get("/")
async def home(request: Request) -> Response:
    """Serve the page, or answer the probe of KServe's client, known only by its HTTP library."""
    accept, agent = (request.headers.get(name, "") for name in ("accept", "user-agent"))
    if accept == "application/json" or (agent.startswith("python-httpx/") and accept == "*/*"):
        await healthz(request)
        return JSONResponse({"status": "alive"}, headers=_HEADERS)
    return await file("index.html")


@router.get("/page/{name}")
async def file(name: str) -> Response:
    if name not in _FILES:
        raise HTTPException(404)
    content, media_type = _FILES[name]
    return Response(content, headers=_HEADERS, media_type=media_type)
