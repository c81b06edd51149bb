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
from cave.errors import quoted
from cave.graph.sessions import release_memory
from cave_service.cache.renders import Renders
from cave_service.logs import log
from cave_service.metrics import Metrics
from cave_service.problems import Problem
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
        self.loaded: list[Loaded] = []  # The default model comes first.
        self._stamps: list[Stamp] = []
        self._once_named: dict[str, int] = {}  # the places of models that have been replaced
        self._asked = asyncio.Event()

    async def fill(self, models: Sequence[Model]) -> None:
        self._stamps = [_stamp_as_loaded(model) for model in models]
        self.loaded = [await self._prepare(model) for model in models]
        self._metrics.describe([each.model for each in self.loaded])

    def pick(self, wanted: str | None) -> Loaded:
        """Return the model with that version, name or folder, or with None the default one."""
        if wanted is None:
            return self.loaded[0]
        for key in _KEYS:
            if found := next((each for each in self.loaded if key(each) == wanted), None):
                return found
        if wanted in self._once_named:
            return self.loaded[self._once_named[wanted]]
        known = dict.fromkeys(key(each) for each in self.loaded for key in reversed(_KEYS))
        detail = f"there is no model {quoted(wanted)} here: ask for one of {', '.join(known)}"
        raise Problem(409, "other_model", f"{detail}, or leave `model` out")

    def reload(self) -> None:
        """Have `keep_current` read every bundle again."""
        self._asked.set()

    async def keep_current(self) -> None:
        """Reload each bundle when it changes or `reload` is called, until cancelled."""
        while True:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._asked.wait(), self._settings.watch_seconds or None)
            asked = self._asked.is_set()
            self._asked.clear()
            for place, folder in enumerate([each.folder for each in self.loaded]):
                stamp = await asyncio.to_thread(_stamp, folder)
                if asked or stamp != self._stamps[place]:
                    self._stamps[place] = stamp
                    await self._replace(place, folder)
                    release_memory()

    async def _replace(self, place: int, folder: Path) -> None:
        """Load a bundle in place of its old model. A request that has begun ends on the old one."""
        try:
            # As a path, so that a missing folder is never taken for a built-in model's name.
            model = await asyncio.to_thread(self._settings.load_model, True, str(folder.absolute()))
            self._once_named[self.loaded[place].model.name] = place
            self.loaded[place] = await self._prepare(model)
        except Exception as error:  # whatever is wrong with it, the old one serves on
            self._metrics.reloads.labels("failed").inc()
            fields = _fields(self.loaded[place].model) | {"cause": str(error)}
            log.error("Cannot reload; the old model serves on", extra={"fields": fields})
            return
        self._metrics.reloads.labels("done").inc()
        self._metrics.describe([each.model for each in self.loaded])
        log.info("Reloaded", extra={"fields": _fields(model)})


def _stamp(folder: Path) -> Stamp:
    """Stamp every file in a folder, so that a bundle caught half copied is tried again."""
    stamp = []
    with contextlib.suppress(OSError):
        for path in sorted(folder.rglob("*.*")):
            facts = path.stat()
            stamp.append((facts.st_ino, facts.st_size, facts.st_ctime_ns))
    return stamp


def _stamp_as_loaded(model: Model) -> Stamp:
    """Return the bundle's stamp, or one that matches nothing if it changed after loading."""
    bundle = model.bundle
    stamp = _stamp(bundle.folder)
    with contextlib.suppress(CaveError):
        now = Files(bundle.folder).manifest, read_renames(bundle.folder)
        if now == (bundle.manifest, bundle.atlas.renames):
            return stamp
    return []


def _fields(model: Model) -> dict[str, str]:
    return {"model": model.name, "version": model.version}
