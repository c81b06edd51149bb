"""Keep several processes in step under torchrun or accelerate. With one, these do nothing."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

from cave.errors import CaveError
from cave_training.features.devices import best_device

T = TypeVar("T")


@contextmanager
def together() -> Iterator[None]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield
        return
    if gpu := best_device().type == "cuda":
        torch.cuda.set_device(best_device())
    # The others wait while the first estimates viewpoints.
    distributed.init_process_group("nccl" if gpu else "gloo", timeout=timedelta(hours=12))
    try:
        yield
    finally:
        distributed.destroy_process_group()


def count() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def is_first() -> bool:
    return rank() == 0


def from_first(work: Callable[[], T]) -> T:
    """Do the work in the first process only, and give every process its result or its error."""
    if count() == 1:
        return work()
    carried: list[Any] = [None]
    if is_first():
        try:
            carried = [work()]
        except CaveError as error:
            carried = [error]
    distributed.broadcast_object_list(carried)
    if isinstance(carried[0], CaveError):
        raise carried[0]
    return carried[0]


@torch.no_grad()
def copy_first(tensors: Iterable[Tensor]) -> None:
    for tensor in tensors if count() > 1 else ():
        dense = tensor.contiguous()
        distributed.broadcast(dense, 0)
        tensor.copy_(dense)


@torch.no_grad()
def add_up(tensors: list[Tensor]) -> None:
    """Replace each tensor with its sum over the processes."""
    if count() > 1:
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        distributed.all_reduce(flat)
        for tensor, part in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(part.view(tensor.shape))


def average_gradients(parameters: Iterable[Tensor]) -> None:
    """Average gradients across processes. All have the same ones, as the recipe decides which."""
    if count() > 1:
        add_up([p.grad.div_(count()) for p in parameters if p.grad is not None])


def mean(values: Mapping[str, float]) -> dict[str, float]:
    shares = torch.tensor(list(values.values()), device=best_device()) / count()
    add_up([shares])
    return dict(zip(values, shares.tolist(), strict=True))


def joined(rows: Tensor) -> Tensor:
    """Return every process's rows, in order of rank. Each may have a different number."""
    if count() == 1:
        return rows
    lengths = torch.zeros(count(), device=rows.device)
    lengths[rank()] = len(rows)
    add_up([lengths])
    start = int(lengths[: rank()].sum())
    whole = rows.new_zeros(int(lengths.sum()), rows.shape[1])
    whole[start : start + len(rows)] = rows
    add_up([whole])
    return whole
