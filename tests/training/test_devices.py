"""The GPU's memory, with stand-ins for what only a GPU does."""

import pytest
import torch

from cave.errors import OutOfMemoryError
from cave_training import train
from cave_training.learners.volumes.learner import Volumes
from tests.support.rendered import SMALL


def test_a_full_gpu_gets_a_remedy_and_its_memory_back(
    rendered, tiny_backbone, tmp_path, monkeypatch
):
    def fit(*_):
        calls.append("fit")
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

    calls = []
    monkeypatch.setattr(Volumes, "fit", fit)
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: calls.append("release"))
    with pytest.raises(OutOfMemoryError, match="halve batch_size"):
        train(rendered, tmp_path / "out", set=[*SMALL, f"backbone={tiny_backbone}"], work=tmp_path)
    assert calls == ["fit", "release"]
