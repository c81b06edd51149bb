"""Choosing a backbone, and caching its features."""

import json
import os

import numpy as np
import pytest
import torch

import cave
from cave.bundle.backbone import REVISIONS
from cave.extractor.network import network_input
from cave.terminal import progress_bars
from cave_training import pipeline
from cave_training.backbones.features import FeatureCache
from cave_training.backbones.registry import new_network, servable
from cave_training.errors import CheckpointError, RecipeError
from cave_training.learners.volumes.model import VolumeModel
from cave_training.methods.masking import masked_outputs
from cave_training.recipes import load_recipe
from tests.support.engines import tiny_dinov2, write_tiny_dinov2
from tests.support.photos import blobs
from tests.support.rendered import RESNET18, SMALL

QUIET = progress_bars(show=False)


@pytest.fixture
def brief(tiny_backbone):
    settings = [*SMALL, f"backbone={tiny_backbone}", "framing.size=42", "batch_size=27"]
    settings.append("views.blanks=0")
    return lambda *more: load_recipe("dino", [*settings, "epochs=3", "cached_views=2", *more])


@pytest.fixture
def passes(monkeypatch):
    """The number of canvases in each pass through the backbone."""
    counts, taps = [], VolumeModel.taps
    monkeypatch.setattr(VolumeModel, "taps", lambda self, x: counts.append(len(x)) or taps(self, x))
    return counts


def test_the_backbone_runs_once_for_each_view_and_not_in_a_second_run(
    brief, rendered, tmp_path, passes
):
    def train(*changes):
        passes.clear()
        learner = pipeline.train(rendered, brief(*changes), QUIET, tmp_path, "")[0]
        return learner.state_dict(), sum(passes) - 1  # a blank canvas measures a file's size

    first, count = train()
    files = sorted((tmp_path / "features").iterdir())
    # The views, and the objects that are watched. Two views of a whole photo can be the same.
    assert count == len(files) and 2 * 81 + 24 < count <= 2 * 81 + 9 + 24
    assert train("learning_rate=1e-3", "concepts=5")[1] == 0

    files[0].write_bytes(files[0].read_bytes()[:100])
    files[1].unlink()
    for checkpoint in tmp_path.glob("*.pt"):
        checkpoint.unlink()
    again, count = train()
    assert count == 2
    torch.testing.assert_close(again, first, atol=0.05, rtol=0)


def test_the_cache_stays_under_its_stated_bound(brief, rendered, tmp_path, capsys):
    for seed in (0, 1):
        pipeline.train(rendered, brief("cache_gb=1.5e-4", f"seed={seed}"), QUIET, tmp_path, "")
        assert 1e5 < sum(path.stat().st_size for path in (tmp_path / "features").iterdir()) <= 1.5e5
    assert "kept under 0.00015 GB" in " ".join(capsys.readouterr().err.split())
    with pytest.raises(RecipeError, match="cache_gb must be more than"):
        pipeline.train(rendered, brief("cache_gb=1e-5"), QUIET, tmp_path, "")


def test_the_files_longest_unused_go_first_and_no_others(tmp_path):
    (tmp_path / "notes.txt").write_text("mine" * 1000)
    cache, taps = FeatureCache(tmp_path, "a", 1e9), (torch.ones(500),)
    paths = [cache.path(torch.full((3, 2, 2), float(n))) for n in range(3)]
    for age, path in enumerate(paths[:2]):
        cache.put(path, taps)
        os.utime(path, (age, age))
    cache = FeatureCache(tmp_path, "a", 2500)
    assert cache.get(paths[0]) and cache.put(paths[2], taps)
    assert set(tmp_path.iterdir()) == {paths[0], paths[2], tmp_path / "notes.txt"}
    assert FeatureCache(tmp_path, "b", 1e9).path(torch.zeros(3, 2, 2)) != paths[0]
    with pytest.raises(CheckpointError, match="--work"):
        (blocked := FeatureCache(tmp_path / "notes.txt", "a", 1e9)).put(blocked.path(taps[0]), taps)


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [["train_backbone=true", "decoder=paper"], ["cached_views=0", "echoes=2"], [RESNET18]],
    ids=lambda changes: changes[0],
)
def test_other_settings_give_a_bundle_that_is_what_was_trained(brief, rendered, tmp_path, changes):
    recipe = brief("epochs=1", "framing.size=56", *changes)
    pipeline.run(rendered, tmp_path / "m", recipe, QUIET, tmp_path)
    network = pipeline.train(rendered, recipe, QUIET, tmp_path, "")[0].network
    image, model = network_input(blobs(0, (56, 56))), cave.load(tmp_path / "m")
    with torch.no_grad():
        wanted = network(torch.tensor(image)[None])[0].numpy()
    assert np.abs(model.engine.extractor(image) - wanted).max() < 0.02 * np.abs(wanted).max()
    assert model.explain(rendered / "photos/car0.png").conservation.error < 1e-3


@pytest.mark.parametrize(
    ("settings", "words"),
    [({"use_swiglu_ffn": True}, "lack"), ({"hidden_act": "relu"}, "other features")],
)
def test_a_backbone_that_cannot_be_served_is_refused_before_training(
    brief, rendered, tmp_path, settings, words
):
    recipe = brief(f"backbone={write_tiny_dinov2(tmp_path / 'odd', **settings)}")
    with pytest.raises(RecipeError, match=f"cannot be served.*{words}.*facebook/dinov2-small"):
        pipeline.run(rendered, tmp_path / "m", recipe, QUIET, tmp_path / "work")
    assert not (tmp_path / "work").exists()


def test_another_architecture_or_an_empty_folder_is_named(brief, tmp_path):
    with pytest.raises(RecipeError, match=r"model\.safetensors"):
        servable(brief(f"backbone={tmp_path}"))
    write_tiny_dinov2(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "dinov2_with_registers"}))
    with pytest.raises(RecipeError, match="dinov2_with_registers"):
        servable(brief(f"backbone={tmp_path}"))


def test_a_hub_backbone_is_pinned(model):
    pinned = REVISIONS["facebook/dinov2-small"]
    assert new_network(load_recipe("dino")).hub == model.bundle.manifest.backbone
    assert model.bundle.manifest.backbone.revision == pinned


def test_input_masking_leaves_out_the_other_patches_altogether(tiny_backbone):
    network, image = tiny_dinov2(tiny_backbone), network_input(blobs(0, (70, 56)))
    kept = np.zeros((2, 56, 70), bool)
    kept[0, 14:42, :28], kept[1] = True, True
    ours, counts = masked_outputs(network, image, kept, "input", half=False)
    other = masked_outputs(network, np.where(kept[0], image, -image), kept, "input", half=False)[0]
    assert torch.equal(ours[0], other[0]) and not torch.allclose(ours[1], other[1])
    assert counts.sum(dim=(1, 2, 3)).tolist() == [16, 80]
    torch.testing.assert_close(ours[1], network(torch.tensor(image)[None])[0])
