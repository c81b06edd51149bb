"""Serve a mesh from the cache, rendering a cold one once however many ask."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from cave.bundle.reading import Bundle
from cave.pictures.lettering import own_font
from cave.pictures.mesh_files import mesh_file, mesh_json
from cave.pictures.render import AZIMUTH, ELEVATION, RENDERER_VERSION, SIZE, MeshView
from cave_service.admission import Lane
from cave_service.cache.memory import MemoryStore
from cave_service.cache.redis_store import Lasting, RedisStore
from cave_service.metrics import Metrics
from cave_service.problems import client_gone
from cave_service.settings import Settings

MeshFormat = Literal["png", "glb", "ply", "json"]
CLAIM_SECONDS = 10


@dataclass(frozen=True)
class MeshRequest:
    label: int
    concept: int | None = None
    format: MeshFormat = "png"
    azimuth: float = AZIMUTH
    elevation: float = ELEVATION
    size: int = SIZE
    blurred: bool = False  # for a caller who may not see the training photos

    @property
    def view(self) -> tuple[float, float, int]:
        """The angles and size, rounded so that requests for the same picture share a key."""
        return round(self.azimuth % 360, 1) % 360, round(self.elevation, 1) + 0.0, self.size


class Renders:
    def __init__(
        self,
        bundle: Bundle,
        settings: Settings,
        lane: Lane,
        metrics: Metrics,
        redis: RedisStore | None,
    ) -> None:
        self._bundle, self._lane, self._metrics = bundle, lane, metrics
        self._prefix = f"cave:{bundle.atlas.version}:r{RENDERER_VERSION}{Path(own_font()).name}"
        self._seconds = settings.render_seconds
        self._memory = MemoryStore(settings.cache_memory, settings.render_seconds)
        self._redis, self._waiting = redis, Counter[str]()
        self._in_flight: dict[str, asyncio.Task[tuple[bytes, bool]]] = {}
        self._precomputed = {
            self.key(MeshRequest(label, concept)): png
            for (label, concept), png in bundle.atlas.renders.items()
        }

    @property
    def state(self) -> Literal["memory", "redis", "degraded"]:
        return "memory" if not self._redis else "redis" if self._redis.healthy else "degraded"

    def key(self, request: MeshRequest) -> str:
        concept = "all" if request.concept is None else request.concept
        view = request.view if request.format == "png" else ()
        form = f"{request.format}-blurred" if request.blurred else request.format
        return ":".join(map(str, (self._prefix, request.label, concept, form, *view)))

    @property
    def lasting(self) -> Lasting:
        """The bundle's own renders."""
        return f"{self._prefix}:loaded", self._precomputed

    async def get(
        self, request: MeshRequest, gone: Callable[[], Awaitable[None]]
    ) -> tuple[bytes, bool]:
        """Return the content, and whether it was there without rendering.

        A render loses its place in the queue once `gone` has returned for all who wanted it.
        """
        key = self.key(request)
        if key not in self._in_flight:
            self._in_flight[key] = asyncio.create_task(self._fetch(key, request))
        fetching, hung_up = self._in_flight[key], asyncio.ensure_future(gone())
        self._waiting[key] += 1
        try:
            await asyncio.wait([fetching, hung_up], return_when=asyncio.FIRST_COMPLETED)
            if not fetching.done():
                raise client_gone()
        finally:
            hung_up.cancel()
            self._waiting[key] -= 1
            if not self._waiting[key]:
                del self._waiting[key], self._in_flight[key]
                fetching.cancel()
        content, hit = fetching.result()
        self._metrics.cache.labels("hit" if hit else "miss").inc()
        return content, hit

    async def _fetch(self, key: str, request: MeshRequest) -> tuple[bytes, bool]:
        redis = self._redis
        if redis and (content := await redis.get(key)):
            return content, True
        if content := self._precomputed.get(key) or self._memory.get(key):
            if redis:
                await redis.put(key, content, None if key in self._precomputed else self._seconds)
            return content, True
        if redis and (content := await self._from_another_replica(redis, key)):
            return content, True
        try:
            content = await self._lane.run(lambda: self._render(request))
            self._memory.put(key, content)
            if redis:
                await redis.put(key, content, self._seconds)
        finally:
            if redis:
                await redis.release(key)
        return content, False

    async def _from_another_replica(self, redis: RedisStore, key: str) -> bytes | None:
        """Wait for another replica's render of `key`, or return None if we must render it."""
        deadline = time.monotonic() + CLAIM_SECONDS
        while True:
            claimed = await redis.claim(key, CLAIM_SECONDS)
            # Look after claiming: the last holder may have finished just before.
            if content := await redis.get(key):
                if claimed:
                    await redis.release(key)
                return content
            if claimed or time.monotonic() > deadline:
                return None
            await asyncio.sleep(0.05)

    def _render(self, request: MeshRequest) -> bytes:
        atlas = self._bundle.atlas[request.label]
        with self._metrics.timed(self._lane.name, "render"):
            atlas = atlas.blurred() if request.blurred else atlas
            if request.format == "png":
                return MeshView(atlas, *request.view).png(request.concept)
            if request.format == "json":
                return mesh_json(atlas, request.concept)
            return mesh_file(atlas, request.concept, request.format)
