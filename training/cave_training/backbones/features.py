"""A frozen backbone's activations, kept on disk so that it runs only once for each view."""

import contextlib
import hashlib
import os
from collections import OrderedDict
from collections.abc import Callable, Iterable
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from cave.errors import OutputError
from cave.outputs.staging import put_files
from cave_training.backbones.base import Taps
from cave_training.errors import CheckpointError

CACHE_VERSION = 1
SUFFIX = ".taps"


class FeatureCache:
    """A file is named by its backbone and its pixels, so any run that draws a view can use it.

    Beyond `limit` bytes, the files that have gone longest unused are deleted.
    """

    def __init__(self, folder: Path, backbone: str, limit: float) -> None:
        self.folder, self._backbone, self._limit = folder, backbone, limit
        found = []
        for path in folder.glob(f"*{SUFFIX}"):
            with contextlib.suppress(FileNotFoundError):  # another run has just deleted it
                found.append((path.stat(), path))
        found.sort(key=lambda pair: pair[0].st_mtime)
        self._sizes = OrderedDict((path, facts.st_size) for facts, path in found)
        self._total = sum(self._sizes.values())
        self._prune()

    def path(self, image: Tensor) -> Path:
        digest = hashlib.sha256(f"{CACHE_VERSION} {self._backbone} {list(image.shape)}".encode())
        digest.update(image.numpy().tobytes())
        return self.folder / f"{digest.hexdigest()[:32]}{SUFFIX}"

    def get(self, path: Path) -> Taps | None:
        """None if the file is missing or damaged."""
        try:
            stored = load(path.read_bytes())
            os.utime(path)
        except (OSError, SafetensorError):
            return None
        if path in self._sizes:
            self._sizes.move_to_end(path)
        return tuple(stored[name] for name in sorted(stored))

    def put(self, path: Path, taps: Taps) -> Taps:
        """Returns them rounded as they are stored, so that a first run learns as a second does."""
        rounded, content = encode(taps)
        self._total += len(content) - self._sizes.pop(path, 0)
        self._prune()
        try:
            put_files({path: content}, f".{os.getpid()}", durable=False)
        except OutputError as error:
            raise CheckpointError(
                f"{error}: give --work another folder, or lower cache_gb"
            ) from None
        self._sizes[path] = len(content)
        return rounded

    def filled(
        self, paths: list[Path], compute: Callable[[list[int]], Iterable[Taps]]
    ) -> list[Taps]:
        """What each of `paths` holds. `compute` is given the positions of the missing ones."""
        found = {path: taps for path in paths if (taps := self.get(path))}
        if new := {path: index for index, path in enumerate(paths) if path not in found}:
            for path, taps in zip(new, compute(list(new.values())), strict=True):
                found[path] = self.put(path, taps)
        return [found[path] for path in paths]

    def _prune(self) -> None:
        while self._sizes and self._total > self._limit:
            path, size = self._sizes.popitem(last=False)
            path.unlink(missing_ok=True)
            self._total -= size


def encode(taps: Taps) -> tuple[Taps, bytes]:
    """One view's activations in float16, and the file that holds them."""
    rounded = tuple(tap.cpu().to(torch.float16).contiguous() for tap in taps)
    return rounded, save({str(number): tap for number, tap in enumerate(rounded)})
