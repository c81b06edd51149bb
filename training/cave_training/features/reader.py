"""The one way to run a frozen backbone, with a cache on disk so that it reads each canvas once."""

import contextlib
import hashlib
import os
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import torch
from safetensors.torch import load, save
from torch import Tensor, nn

from cave.arrays import Floats
from cave.errors import OutputError
from cave.outputs.staging import put_files
from cave_training.errors import CheckpointError
from cave_training.features.backbones.base import Taps, TorchNetwork
from cave_training.features.devices import (
    best_device,
    has_fast_bfloat16,
    in_bfloat16,
)
from cave_training.folders import work_folder

CACHE_VERSION = 2
SUFFIX = ".taps"
CHECKSUM = 32  # bytes, at the start of a file


class FeatureCache:
    """A cache of activations on disk, named by source and pixels so that any run can use them.

    Beyond `gigabytes`, the files that have gone longest unused are deleted.
    """

    def __init__(self, work: Path | None, gigabytes: float = 8) -> None:
        self.folder, self._limit, found = work_folder(work) / "features", gigabytes * 1e9, []
        for path in self.folder.glob(f"*{SUFFIX}"):
            with contextlib.suppress(FileNotFoundError):  # another run has just deleted it
                found.append((path.stat(), path))
        found.sort(key=lambda pair: pair[0].st_mtime)
        self._sizes = OrderedDict((path, facts.st_size) for facts, path in found)
        self._total = sum(self._sizes.values())
        self._prune()

    def path(self, source: str, image: Tensor) -> Path:
        digest = hashlib.sha256(f"{CACHE_VERSION} {source} {list(image.shape)}".encode())
        digest.update(image.numpy().tobytes())
        return self.folder / f"{digest.hexdigest()[:32]}{SUFFIX}"

    def get(self, path: Path) -> Taps | None:
        """Read a file's activations. Return None if it is missing, or fails its checksum."""
        try:
            stored = path.read_bytes()
            os.utime(path)
        except OSError:
            return None
        if stored[:CHECKSUM] != _checksum(path, content := stored[CHECKSUM:]):
            return None
        if path in self._sizes:
            self._sizes.move_to_end(path)
        return tuple(tap for _, tap in sorted(load(content).items()))

    def put(self, path: Path, taps: Taps) -> Taps:
        """Store the taps and return them as rounded, so that a first run learns like a second."""
        rounded, content = encode(taps)
        self._total += CHECKSUM + len(content) - self._sizes.pop(path, 0)
        self._prune()
        try:
            put_files({path: _checksum(path, content) + content}, f".{os.getpid()}", durable=False)
        except OutputError as error:
            raise CheckpointError(
                f"{error}: give --work another folder, or lower cache_gb"
            ) from None
        self._sizes[path] = CHECKSUM + len(content)
        return rounded

    def filled(
        self, source: str, images: Iterable[Tensor], compute: Callable[[Tensor], Iterable[Taps]]
    ) -> list[tuple[Path, Taps]]:
        """Return each image's file and taps. `compute` is given a batch of the missing images."""
        named = [(self.path(source, image), image) for image in images]
        found = {path: taps for path, _ in named if (taps := self.get(path))}
        if new := {path: image for path, image in named if path not in found}:
            for path, taps in zip(new, compute(torch.stack([*new.values()])), strict=True):
                found[path] = self.put(path, taps)
        return [(path, found[path]) for path, _ in named]

    def _prune(self) -> None:
        while self._sizes and self._total > self._limit:
            path, size = self._sizes.popitem(last=False)
            path.unlink(missing_ok=True)
            self._total -= size


class FeatureReader:
    def __init__(
        self,
        network: TorchNetwork,
        cache: FeatureCache | None,
        fast: bool = False,
        exact: bool = False,
    ) -> None:
        """Prepare the backbone. Products, or everything if `fast`, use bfloat16 where faster.

        Features that calibrate a model must be `exact`, as the service's are.
        """
        self.device, self.cache = best_device(), cache
        self.backbone = network.frozen_backbone().to(self.device)
        self._half = half = has_fast_bfloat16(self.device) and not exact
        self._source = f"{network.identity} {half} {fast}"
        self._layout = torch.channels_last if fast else torch.contiguous_format
        self.backbone.to(memory_format=self._layout)
        if fast and half:
            self.backbone.to(torch.bfloat16)

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Taps:
        """Return the activations of canvases (B, 3, H, W), on the device."""
        return (
            self.stacked([t for _, t in self.entries(images)]) if self.cache else self.run(images)
        )

    @torch.no_grad()
    def recall(self, decoder: nn.Module, image: Floats) -> Floats:
        """Return a canvas's features as the served network gives them, but for rounding."""
        return decoder(*(tap.cpu() for tap in self(torch.from_numpy(image)[None])))[0].numpy()

    def stored(self, image: Floats) -> Taps:
        """Return one canvas's activations as the cache stores them."""
        return self.entries([torch.from_numpy(image)])[0][1]

    def entries(self, images: Iterable[Tensor]) -> list[tuple[Path, Taps]]:
        """Return each canvas's file, and its activations as stored, with their channels last."""
        assert self.cache
        return self.cache.filled(
            self._source,
            images,
            lambda new: zip(*(tap.permute(0, 2, 3, 1) for tap in self.run(new)), strict=True),
        )

    def stacked(self, stored: Sequence[Taps]) -> Taps:
        stacks = (torch.stack(taps).to(self.device) for taps in zip(*stored, strict=True))
        return tuple(stack.float().permute(0, 3, 1, 2) for stack in stacks)

    @torch.no_grad()
    def run(self, images: Tensor) -> Taps:
        with in_bfloat16(self.device, self._half):
            return self.backbone(images.to(self.device).contiguous(memory_format=self._layout))


def encode(taps: Taps) -> tuple[Taps, bytes]:
    """Return one view's activations in float16, and the same as bytes."""
    rounded = tuple(tap.cpu().to(torch.float16).contiguous() for tap in taps)
    return rounded, save({str(number): tap for number, tap in enumerate(rounded)})


def _checksum(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()
