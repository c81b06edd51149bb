"""The models that are served: pick one, and replace it when its bundle changes."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

from cave import CaveError, Model
from cave.bundle.manifest import Files
from cave.bundle.names import read_renames
from cave.compat import predecessors
from cave.errors import quoted
from cave.graph.sessions import release_memory
from cave_service.cache.renders import Renders
from cave_service.compat import load_earlier
from cave_service.logs import log
from cave_service.metrics import Metrics
from cave_service.problems import Problem, not_ready
from cave_service.settings import Settings

Stamp = list[tuple[int, int, int]]
_KEYS = [attrgetter(name) for name in ("model.version", "folder.name", "model.name")]


@dataclass(frozen=True)
class Loaded:
    model: Model
    renders: Renders

    @property
    def folder(self) -> Path:
        return self.model.bundle.folder


class ModelRegistry:
    def __init__(
        self, settings: Settings, metrics: Metrics, prepare: Callable[[Model], Awaitable[Loaded]]
    ) -> None:
        self._settings, self._metrics, self._prepare = settings, metrics, prepare
        self.named: list[Loaded] = []  # in the settings, with the default one first
        self.earlier: dict[str, Path] = {}  # by name and by version; they load on first use
        self._loading: dict[Path, asyncio.Task[Loaded]] = {}
        self._on_demand: list[Loaded] = []
        self._stamps: list[Stamp] = []
        self._once_named: dict[str, int] = {}  # the places of models that have been replaced
        self._asked = asyncio.Event()

    @property
    def loaded(self) -> list[Loaded]:
        return self.named + self._on_demand

    async def fill(self, models: Sequence[Model]) -> None:
        self._stamps = [_stamp_as_loaded(model) for model in models]
        named = [await self._prepare(model) for model in models]
        for model in models:
            self.earlier |= predecessors(model.version)
        self.named = named
        self._metrics.describe([each.model for each in self.loaded])

    async def pick(self, wanted: str | None) -> Loaded:
        """By version, name or folder; with None, the default one."""
        if wanted is None:
            return self.named[0]
        for key in _KEYS:
            if found := next((each for each in self.named if key(each) == wanted), None):
                return found
        if wanted in self._once_named:
            return self.named[self._once_named[wanted]]
        if not (folder := self.earlier.get(wanted)):
            known = [key(each) for each in self.named for key in reversed(_KEYS)]
            listed = ", ".join(dict.fromkeys([*known, *self.earlier]))
            detail = f"there is no model {quoted(wanted)} here: ask for one of {listed}"
            raise Problem(409, "other_model", f"{detail}, or leave `model` out")
        if folder not in self._loading:
            self._loading[folder] = asyncio.create_task(self._load_earlier(folder))
        loading = self._loading[folder]
        if not (await asyncio.wait([loading], timeout=self._settings.queue_seconds))[0]:
            raise not_ready()
        return loading.result()

    def reload(self) -> None:
        """Have `keep_current` read every bundle again."""
        self._asked.set()

    async def keep_current(self) -> None:
        """Runs until it is cancelled."""
        try:
            while True:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._asked.wait(), self._settings.watch_seconds or None)
                asked = self._asked.is_set()
                self._asked.clear()
                for place, folder in enumerate([each.folder for each in self.named]):
                    stamp = await asyncio.to_thread(_stamp, folder)
                    if asked or stamp != self._stamps[place]:
                        self._stamps[place] = stamp
                        await self._replace(place, folder)
                        release_memory()
        finally:
            for task in self._loading.values():
                task.cancel()

    async def _replace(self, place: int, folder: Path) -> None:
        """A request that has begun holds the old model, and ends on it."""
        try:
            # As a path, so that a missing folder is never taken for a built-in model's name.
            model = await asyncio.to_thread(self._settings.load_model, True, str(folder.absolute()))
            self._once_named[self.named[place].model.name] = place
            self.named[place] = await self._prepare(model)
        except Exception as error:  # whatever is wrong with it, the old one serves on
            self._metrics.reloads.labels("failed").inc()
            fields = _fields(self.named[place].model) | {"cause": str(error)}
            log.error("Cannot reload; the old model serves on", extra={"fields": fields})
            return
        self._metrics.reloads.labels("done").inc()
        self._metrics.describe([each.model for each in self.loaded])
        log.info("Reloaded", extra={"fields": _fields(model)})

    async def _load_earlier(self, folder: Path) -> Loaded:
        try:
            model = await asyncio.to_thread(load_earlier, self._settings, folder)
            loaded = await self._prepare(model)
        except Exception as error:
            del self._loading[folder]  # so that the next request tries again
            log.error("Cannot load %s: %s", folder.name, error)
            detail = f"{folder.name} could not be loaded, and the service's log says why"
            raise Problem(503, "not_ready", f"{detail}: try again later") from None
        self._on_demand.append(loaded)
        self._metrics.describe([each.model for each in self.loaded])
        log.info("Loaded", extra={"fields": _fields(model)})
        return loaded


def _stamp(folder: Path) -> Stamp:
    """It covers every file, so that a bundle caught half copied is tried again."""
    stamp = []
    with contextlib.suppress(OSError):
        for path in sorted(folder.rglob("*.*")):
            facts = path.stat()
            stamp.append((facts.st_ino, facts.st_size, facts.st_ctime_ns))
    return stamp


def _stamp_as_loaded(model: Model) -> Stamp:
    """It matches nothing, if the bundle has changed since it was read."""
    bundle = model.bundle
    stamp = _stamp(bundle.folder)
    with contextlib.suppress(CaveError):
        now = Files(bundle.folder).manifest, read_renames(bundle.folder)
        if now == (bundle.manifest, bundle.atlas.renames):
            return stamp
    return []


def _fields(model: Model) -> dict[str, str]:
    return {"model": model.name, "version": model.version}
