"""Read a request's body within limits of size, time and shared memory."""

import asyncio
import contextlib
import io
from collections.abc import AsyncIterator

from starlette.requests import ClientDisconnect, Request

from cave.errors import PhotoTooLargeError
from cave_service.problems import Problem, client_gone

FREE_BYTES = 500_000  # Each body gets these, so stalled large uploads cannot shut out usual photos.


class UploadBudget:
    """The bytes that all bodies together may hold, from arrival until they are answered."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self.held = capacity, 0

    @contextlib.asynccontextmanager
    async def body(
        self, request: Request, limit: int, seconds: float, too_large: PhotoTooLargeError
    ) -> AsyncIterator[io.BytesIO]:
        declared = request.headers.get("content-length", "")
        if declared.isdecimal() and int(declared) > limit:
            raise too_large
        body, charged = io.BytesIO(), 0
        try:
            try:
                async with asyncio.timeout(seconds):
                    async for chunk in request.stream():
                        if body.tell() + len(chunk) > limit:
                            raise too_large
                        body.write(chunk)
                        extra = max(body.tell() - FREE_BYTES, 0) - charged
                        charged, self.held = charged + extra, self.held + extra
                        if extra and self.held > max(self.capacity, charged):  # one always fits
                            detail = "too many large uploads are in progress: try again shortly"
                            raise Problem(503, "uploads_full", detail)
            except TimeoutError:
                detail = f"the upload took over {seconds:g} s: send a smaller photo"
                raise Problem(408, "upload_timeout", detail, {"Connection": "close"}) from None
            except ClientDisconnect:
                raise client_gone() from None
            yield body
        finally:
            self.held -= charged
            body.close()


async def hung_up(request: Request) -> None:
    """Return when the client has gone. Call it only once the body has been read."""
    while (await request.receive())["type"] != "http.disconnect":
        pass
