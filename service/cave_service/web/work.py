"""Give a request's photos and options their place in a lane."""

import asyncio
import contextlib
import io
import math
import time
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from fastapi import Request

from cave import CaveError, Classification, DeviceError, Explanation, Model
from cave import options as library
from cave.model import LARGE
from cave.objects import MOST_REGIONS
from cave.photos.decoding import stored_size
from cave.schema import names_in
from cave_service.admission import Lane
from cave_service.problems import Problem
from cave_service.state import Service
from cave_service.web import intake
from cave_service.web.body import hung_up
from cave_service.web.options import PhotoOptions
from cave_service.web.reach import shows_examples

T = TypeVar("T")
FEW_TILES = 4  # a photo that takes more waits with the large ones
PASSES_TO_EXPLAIN = 3  # An explanation costs about this many forward passes.


@contextlib.asynccontextmanager
async def received(
    request: Request, kind: intake.Kind, lane: str, several: bool = False
) -> AsyncIterator[io.BytesIO]:
    """Yield the body, which counts against the uploads' memory until the block ends."""
    service: Service = request.app.state.service
    settings, start = service.settings, time.perf_counter()
    limit, too_large = intake.body_limit(kind, settings.max_bytes), settings.limits.too_many_bytes()
    if several:
        detail = f"the photos are over {settings.max_bytes:,} bytes in all: send fewer at once"
        too_large = type(too_large)(detail)
    async with service.uploads.body(request, limit, settings.upload_seconds, too_large) as body:
        service.metrics.stage_seconds.labels(lane, "upload").observe(time.perf_counter() - start)
        yield body


@dataclass(frozen=True)
class Work:
    """A request's work, which takes a worker only once its body is here and its options good."""

    request: Request
    service: Service
    model: Model
    options: Any
    lane: str
    extra: int  # passes that its options add, for each photo

    @classmethod
    async def plan(cls, request: Request, options: PhotoOptions) -> "Work":
        loaded = await request.app.state.service.served(options.model)
        return cls.on(request, loaded.model, options)

    @classmethod
    def on(cls, request: Request, model: Model, options: PhotoOptions) -> "Work":
        lane = "explain" if isinstance(options, library.ExplainOptions) else "classify"
        extra = _extra_passes(model, options) if isinstance(options, library.ClassifyOptions) else 0
        request.scope["cave.answer"] = {"model": model.name, "version": model.version}
        return cls(request, request.app.state.service, model, options, lane, extra)

    async def run(self, job: Callable[[bytes], T], image: bytes) -> T:
        lane, cost = await self._place([image])
        return await lane.run(partial(job, image), partial(hung_up, self.request), cost)

    async def run_all(
        self, job: Callable[[bytes], T], images: Sequence[bytes]
    ) -> list[T | Problem]:
        """Run `job` on each photo. One that fails gives its problem, and the others go on."""
        if len(images) > (most := self.service.settings.max_photos):
            raise too_many(most)

        def attempt(image: bytes) -> T | Problem:
            try:
                return job(image)
            except CaveError as error:
                return Problem.of(error)

        lane, cost = await self._place(images)
        jobs = [partial(attempt, image) for image in images]
        results = await lane.run_all(jobs, partial(hung_up, self.request), cost)
        if len(images) > 1:
            self.request.scope["cave.answer"].pop("label", None)
            self.request.scope["cave.answer"]["photos"] = len(images)
        return results

    def classify(self, image: bytes) -> Classification:
        return self._answer("classify", library.ClassifyOptions, image)

    def explain(self, image: bytes) -> Explanation:
        answer: Explanation = self._answer("explain", library.ExplainOptions, image)
        self.service.metrics.conservation_error.observe(answer.conservation.error)
        return answer if shows_examples(self.request) else answer.without_examples()

    def _answer(self, call: str, kind: type, image: bytes) -> Any:
        metrics, options = self.service.metrics, self.options
        arguments = {name: getattr(options, name) for name in names_in(kind)}
        try:
            answer = getattr(self.model, call)(image, **arguments)
        except DeviceError:
            self.service.recheck(self.model)
            raise
        for stage, seconds in answer.seconds.items():
            metrics.stage_seconds.labels(call, stage).observe(seconds)
        if not options.hide and options.threshold is None:  # a what-if is no sign of drift
            metrics.answered(answer)
        if answer.decision and not options.hide:
            model = self.model.name, self.model.version
            metrics.decisions.labels(*model, answer.decision.outcome).inc()
        self.request.scope["cave.answer"]["label"] = answer.label
        return answer

    async def _place(self, images: Sequence[bytes]) -> tuple[Lane, int]:
        """Return the lane, and the cost of each photo, which may be read in many tiles."""
        sizes = await asyncio.to_thread(list, map(stored_size, images))
        reads = isinstance(self.options, library.ClassifyOptions)
        passes = max(map(self.model.engine.passes, sizes)) if reads else 1
        if passes > (limits := self.model.limits).max_tiles:  # It is refused before it waits.
            if len(images) == 1 and self.options.box is None:
                limits.check_tiles(passes)
            passes = limits.max_tiles
        large = max(map(math.prod, sizes)) > LARGE or passes > FEW_TILES
        lanes = self.service.lanes
        if not (large or self.extra or len(images) > 1):
            return lanes[self.lane], passes
        usual = PASSES_TO_EXPLAIN if self.lane == "explain" else 1
        return lanes["large" if large else "heavy"], (usual + self.extra) * passes


def _extra_passes(model: Model, options: library.ClassifyOptions) -> int:
    """Return the most passes that the options add. `verify` adds one a concept and one a part."""
    checked = model.check(options)
    extra = bool(checked.hide) + 2 * checked.listed * options.verify
    extra += 3 * MOST_REGIONS * options.objects
    if isinstance(options, library.ExplainOptions):
        maps = checked.listed * options.exact + 2 * (options.versus is not None)
        extra += (PASSES_TO_EXPLAIN - 1) * maps
    return extra


def too_many(most: int) -> Problem:
    return Problem(413, "too_many_photos", f"a request may hold {most} photos: send fewer at once")
