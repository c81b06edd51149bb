"""What every rival's head has in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from cave_training.features.devices import has_fast_bfloat16, in_bfloat16

BATCH = 64


class Batch(NamedTuple):
    cells: Tensor  # B, n, C
    counted: Tensor  # B, n: the cells in the object's box
    labels: Tensor
    numbers: Tensor  # of its views


@dataclass
class CachedViews:
    """Training views, as the backbone's cells. They stay on the CPU, in float16."""

    cells: Tensor
    counted: Tensor
    labels: Tensor
    twins: Tensor | None = None  # PIP-Net's: the same views in other colours
    guides: Tensor | None = None  # LF-CBM's: each of the first views' likeness to each phrase

    def batches(self, device: torch.device, shuffle: bool = False) -> Iterator[Batch]:
        count = len(self.labels)
        for numbers in (torch.randperm(count) if shuffle else torch.arange(count)).split(BATCH):
            cells, counted, labels = (
                each[numbers].to(device) for each in (self.cells, self.counted, self.labels)
            )
            yield Batch(cells, counted, labels, numbers)


class Evidence(NamedTuple):
    """One class's concepts in one photo."""

    ids: Tensor  # k
    maps: Tensor  # k, n
    importances: Tensor  # k


class Rival(nn.Module, ABC):
    KNOB: ClassVar[str] = "learning rate"  # what the search varies
    TRIED: ClassVar[tuple[float, ...]]  # the authors' value first

    def __init__(self, channels: int, classes: int, concepts: int) -> None:
        super().__init__()
        self.classes, self.concepts = classes, concepts

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @abstractmethod
    def forward(self, cells: Tensor, counted: Tensor) -> Tensor:
        """Return the logits (B, classes)."""

    @abstractmethod
    def fit(self, views: CachedViews, epochs: int, setting: float) -> None: ...

    @abstractmethod
    def evidence(self, cells: Tensor, counted: Tensor, label: int) -> Evidence:
        """Return the concepts of the class `label` in a batch of one photo."""


def wide(layer: nn.Module, cells: Tensor) -> Tensor:
    """Apply the layer that reads the backbone, in bfloat16 where that is fast.

    That layer is most of a head's work.
    """
    dtype = torch.bfloat16 if has_fast_bfloat16(cells.device) else torch.float32
    with in_bfloat16(cells.device):
        return layer(cells.to(dtype)).float()


def best(values: Tensor, counted: Tensor) -> torch.return_types.max:
    """Return each prototype's highest of `values` (B, n, P) in a counted cell, and that cell."""
    return values.masked_fill(~counted[..., None], -torch.inf).max(dim=1)


def step(optimiser: torch.optim.Optimizer, loss: Tensor) -> None:
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()


@torch.no_grad()
def push(prototypes: Tensor, owners: Tensor, seen: Iterable[tuple[Batch, Tensor, Tensor]]) -> None:
    """Move each of `prototypes` (P, W) onto the best cell of its class, in place.

    `seen` has each batch with its cells' embeddings (B, n, W) and scores (B, n, P).
    """
    record, chosen = torch.full_like(prototypes[:, 0], -torch.inf), prototypes.clone()
    for batch, embedded, scores in seen:
        values, cells = best(scores, batch.counted)
        values, views = values.masked_fill(batch.labels[:, None] != owners, -torch.inf).max(dim=0)
        better = values > record
        chosen[better] = embedded[views, cells.gather(0, views[None])[0]][better]
        record = record.maximum(values)
    prototypes.copy_(chosen)
