"""What the routes share: the models once they have loaded, the lanes, the cache and the metrics."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future

from cave import DeviceError, Model
from cave.errors import OutOfMemoryError
from cave_service.admission import Lane
from cave_service.cache.redis_store import RedisStore
from cave_service.cache.renders import Renders
from cave_service.logs import log
from cave_service.metrics import Metrics
from cave_service.problems import not_ready
from cave_service.registry import Loaded, ModelRegistry
from cave_service.settings import Settings
from cave_service.web.body import UploadBudget

Models = Model | Sequence[Model]
PROBE_SECONDS = 1.0
PASSES_EACH = 4  # for each place in the queue, in the lanes that count passes


class Service:
    def __init__(self, settings: Settings, models: Future[Models]) -> None:
        self.settings, self.metrics = settings, Metrics()
        self._models = [models]  # taken out once loaded, so that a replaced one can be freed
        self.uploads = UploadBudget(settings.upload_memory)
        self.lanes: dict[str, Lane] = {}
        self.registry = ModelRegistry(settings, self.metrics, self._with_renders)
        url = settings.redis_url
        self._redis = RedisStore(url.get_secret_value(), self.metrics) if url else None
        self._ready = asyncio.Event()
        self.failure: BaseException | None = None  # an error from which it cannot recover
        self.on_failure: Callable[[], None] = lambda: None

    @property
    def loaded(self) -> Loaded | None:
        """The default model."""
        return next(iter(self.registry.loaded), None)

    async def run(self) -> None:
        """Wait for the models, and keep them and the cache current until cancelled."""
        try:
            await self._start()
            await asyncio.gather(self.registry.keep_current(), self._keep_cached())
        except Exception as error:
            self._fail(error)
        finally:
            self._ready.set()
            if self._redis:
                await self._redis.close()

    async def served(self, wanted: str | None) -> Loaded:
        """Return the model with that name or version, or with None the default one.

        A request that arrives during start-up waits as it would in a queue.
        """
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self.settings.queue_seconds):
                await self._ready.wait()
        if self.loaded is None:
            raise not_ready()
        return self.registry.pick(wanted)

    def recheck(self, model: Model) -> None:
        """Stop the service if its device is broken. Only a new process mends most CUDA errors."""
        try:
            with contextlib.suppress(OutOfMemoryError):
                model.self_check()
            log.warning("The device failed a request, but still answers rightly")
        except Exception as error:
            log.error("Stopping, because the device has failed: %s", error)
            self._fail(DeviceError(f"the device has failed, so start the service again: {error}"))

    def close(self) -> None:
        for lane in self.lanes.values():
            lane.close()

    async def _start(self) -> None:
        given = await asyncio.wrap_future(self._models.pop())
        models = list(given) if isinstance(given, Sequence) else [given]
        self._open_lanes(max(model.engine.extractor.batch for model in models))
        await self.registry.fill(models)
        self._ready.set()
        for each in self.registry.loaded:
            model = each.model
            fields = {"model": model.name, "version": model.version, "cache": each.renders.state}
            log.info("Ready", extra={"fields": fields | {"device": model.engine.extractor.device}})

    def _fail(self, error: BaseException) -> None:
        self.failure = error
        self.on_failure()

    async def _with_renders(self, model: Model) -> Loaded:
        await asyncio.to_thread(model.bundle.atlas.refresh)
        lane = self.lanes["mesh"]
        renders = Renders(model.bundle, self.settings, lane, self.metrics, self._redis)
        if self._redis:
            await self._redis.keep([renders.lasting])
        return Loaded(model, renders)

    async def _keep_cached(self) -> None:
        """Notice when Redis returns or is flushed."""
        task = asyncio.current_task()
        while self._redis and task and not task.cancelling():  # a Redis call can swallow it
            await asyncio.sleep(PROBE_SECONDS)
            await self._redis.keep([each.renders.lasting for each in self.registry.loaded])

    def _open_lanes(self, batch: int) -> None:
        settings = self.settings
        # The workers number twice a batch, so that the next batch is decoded while one runs.
        classifiers = settings.classify_workers or (2 * batch if batch > 1 else 1)
        workers = {
            "classify": classifiers,
            "heavy": classifiers,  # several photos or passes, which no plain request waits behind
            # On a GPU most of an explanation is the CPU's work, so several overlap.
            "explain": settings.explain_workers or min(batch, os.cpu_count() or 1),
            "large": 1,  # such photos take turns, and must not hold the others' workers meanwhile
            "mesh": 1,
        }
        for name, count in workers.items():
            length = settings.queue_length * (PASSES_EACH if name in ("heavy", "large") else 1)
            self.lanes[name] = Lane(name, count, length, settings.queue_seconds, self.metrics)
