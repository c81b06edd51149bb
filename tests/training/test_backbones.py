"""Choosing a backbone, and caching its features."""

import json
import os

import numpy as np
import pytest
import torch

import cave
import cave_training
from cave.bundle.backbone import REVISIONS
from cave.bundle.network import StoredNetwork
from cave.extractor.network import network_input
from cave.progress import reporting
from cave_research.masking import masked_outputs
from cave_training.errors import CheckpointError, RecipeError
from cave_training.features.backbones.registry import new_network, rebuilt_network, servable
from cave_training.features.reader import FeatureCache, FeatureReader
from cave_training.learners.registry import load_recipe
from tests.support.engines import tiny_dinov2, write_tiny_dinov2
from tests.support.photos import blobs
from tests.support.rendered import RESNET18, SMALL
from tests.support.training import trained_model


@pytest.fixture
def brief(tiny_backbone):
    settings = [*SMALL, f"backbone={tiny_backbone}", "framing.size=42", "batch_size=27"]
    settings.append("views.blanks=0")
    return lambda *more: load_recipe("dino", [*settings, "epochs=3", "cached_views=2", *more])


@pytest.fixture
def passes(monkeypatch):
    """The number of canvases in each pass through the backbone."""
    counts, taps = [], FeatureReader.run
    monkeypatch.setattr(
        FeatureReader, "run", lambda self, x: counts.append(len(x)) or taps(self, x)
    )
    return counts


def test_the_backbone_runs_once_for_each_view_and_not_in_a_second_run(
    brief, rendered, tmp_path, passes
):
    def train(*changes):
        passes.clear()
        learner = trained_model(rendered, brief(*changes), tmp_path)
        return learner.state_dict(), sum(passes) - 1  # a blank canvas measures a file's size

    first, count = train()
    files = sorted((tmp_path / "features").iterdir())
    # The views, and the objects that are watched. Two views of a whole photo can be the same.
    assert count == len(files) and 2 * 81 + 24 < count <= 2 * 81 + 9 + 24
    assert train("learning_rate=1e-3", "concepts=5")[1] == 0

    files[0].write_bytes(files[0].read_bytes()[:100])
    files[1].unlink()
    content = files[2].read_bytes()
    files[2].write_bytes(content[:-200] + bytes(100) + content[-100:])  # every value is finite
    files[3].write_bytes(files[4].read_bytes())
    for checkpoint in tmp_path.glob("*.pt"):
        checkpoint.unlink()
    again, count = train()
    assert count == 4
    torch.testing.assert_close(again, first, atol=0.05, rtol=0)


def test_the_cache_stays_under_its_stated_bound(brief, rendered, tmp_path):
    for seed in (0, 1):
        with reporting((said := []).append):
            trained_model(rendered, brief("cache_gb=1.5e-4", f"seed={seed}"), tmp_path)
        assert 1e5 < sum(path.stat().st_size for path in (tmp_path / "features").iterdir()) <= 1.5e5
    assert "kept under 0.00015 GB" in str(said)
    with pytest.raises(RecipeError, match="cache_gb must be more than"):
        trained_model(rendered, brief("cache_gb=1e-5"), tmp_path)


def test_the_files_longest_unused_go_first_and_no_others(tmp_path):
    cache, taps = FeatureCache(tmp_path), (torch.ones(500),)
    paths = [cache.path("a", torch.full((3, 2, 2), float(n))) for n in range(3)]
    for age, path in enumerate(paths[:2]):
        cache.put(path, taps)
        os.utime(path, (age, age))
    (notes := cache.folder / "notes.txt").write_text("mine" * 1000)
    cache = FeatureCache(tmp_path, 2500e-9)
    assert cache.get(paths[0]) and cache.put(paths[2], taps)
    assert set(cache.folder.iterdir()) == {paths[0], paths[2], notes}
    assert cache.path("b", torch.zeros(3, 2, 2)) != paths[0]
    with pytest.raises(CheckpointError, match="--work"):
        (blocked := FeatureCache(notes)).put(blocked.path("a", taps[0]), taps)


def test_features_are_known_by_the_backbones_weights_and_taps_and_not_by_the_decoder(tiny_backbone):
    network = tiny_dinov2(tiny_backbone)
    known = [network.identity]
    assert (
        rebuilt_network(tiny_dinov2(tiny_backbone, "paper").stored(42, 42, True, False)).identity
        == known[0]
    )
    network.backbone.taps = [1, 4]
    known.append(network.identity)
    next(network.backbone.parameters()).data += 1e-3
    assert len({*known, network.identity}) == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [["train_backbone=true", "decoder=paper"], ["cached_views=0", "echoes=2"], [RESNET18]],
    ids=lambda changes: changes[0],
)
def test_other_settings_give_a_bundle_that_is_what_was_trained(brief, rendered, tmp_path, changes):
    recipe = brief("epochs=1", "framing.size=56", *changes)
    cave_training.train(rendered, tmp_path / "m", set=recipe.model_dump(), work=tmp_path)
    network = trained_model(rendered, recipe, tmp_path).network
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
        cave_training.train(
            rendered, tmp_path / "m", set=recipe.model_dump(), work=tmp_path / "work"
        )
    assert not (tmp_path / "work").exists()


def test_another_architecture_or_an_empty_folder_is_named(brief, tmp_path):
    with pytest.raises(RecipeError, match=r"model\.safetensors"):
        servable(str(tmp_path), brief().framing)
    write_tiny_dinov2(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "beit"}))
    with pytest.raises(RecipeError, match="beit"):
        servable(str(tmp_path), brief().framing)


def test_a_hub_backbone_is_pinned(model):
    pinned = REVISIONS["facebook/dinov2-small"]
    assert new_network("facebook/dinov2-small").hub == model.bundle.manifest.backbone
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


def test_a_backbone_with_registers_trains_serves_and_is_rebuilt(folders, tmp_path):
    changes = {"backbone": write_tiny_dinov2(tmp_path, num_register_tokens=4), "framing.size": 56}
    model = cave_training.train(folders, tmp_path / "m", poses="none", set=changes, work=tmp_path)
    assert "with registers" in (tmp_path / "m/MODEL_CARD.md").read_text()
    assert model.explain(folders / "car/car0.png").conservation.error < 1e-3
    image = network_input(blobs(0, (56, 56)))
    taps = rebuilt_network(StoredNetwork.of(model.bundle)).backbone(torch.tensor(image)[None])[0]
    last = taps[0].chunk(2)[1].numpy()
    assert model.engine.extractor(image) == pytest.approx(last, abs=1e-3)
