import json
import shutil

import numpy as np
import pytest

import cave
from cave.bundle.reading import Bundle, locate
from cave.bundle.writing import pack, rewrite
from cave_training.learners.stored import learner_of
from tests.support.answers import assert_holds
from tests.support.bundles import copy_tiny
from tests.support.photos import FIXTURES, TINY, motorbike
from tests.support.servers import assert_one_line_error, command, free_port


@pytest.fixture
def copy(tmp_path):
    return copy_tiny(tmp_path / "mine")


def edit_manifest(folder, **changes):
    path = folder / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | changes))


@pytest.mark.parametrize("folder", sorted(FIXTURES.glob("format-*")), ids=lambda path: path.name)
def test_a_stored_bundle_gives_its_recorded_answer(folder):
    answer = cave.load(folder / "tiny").explain(folder / "photo.png", box=(8, 4, 90, 60))
    assert_holds(answer.to_dict("none"), json.loads((folder / "answer.json").read_text()))
    maps = np.load(folder / "maps.npy")
    assert np.abs([concept.heatmap for concept in answer.concepts] - maps).sum() < 1e-4 * maps.sum()


@pytest.mark.parametrize(
    "name",
    [
        "network.onnx",
        "weights.safetensors",
        "concepts.safetensors",
        "atlas/001/02.png",
        "manifest.json",
    ],
)
def test_a_damaged_or_missing_file_is_named(copy, name):
    (copy / name).write_bytes((copy / name).read_bytes()[:-20])
    with pytest.raises(cave.BundleError, match=rf"{name} is damaged.*copy the bundle again"):
        cave.load(copy)
    (copy / name).unlink()
    with pytest.raises(cave.BundleError, match=name):
        cave.load(copy)


def test_a_newer_format_says_to_upgrade(copy):
    edit_manifest(copy, format=99, framing="something new")
    with pytest.raises(cave.BundleError, match="upgrade"):
        cave.load(copy)


def test_a_manifest_that_disagrees_with_its_files_is_refused(copy):
    framing = Bundle(copy).manifest.framing.model_dump()
    edit_manifest(copy, framing=framing | {"width": 128})
    with pytest.raises(cave.BundleError, match="canvas"):
        cave.load(copy)
    edit_manifest(copy, framing=framing, classes=["one"])
    with pytest.raises(cave.BundleError, match="3 classes"):
        cave.load(copy)


def test_a_manifest_cannot_reach_outside_its_folder(copy, tmp_path):
    files = Bundle(copy).manifest.files
    shutil.copy(copy / "network.onnx", tmp_path / "outside")
    edit_manifest(copy, files=files | {"../outside": files["network.onnx"]})
    with pytest.raises(cave.BundleError, match="outside"):
        pack(Bundle(copy), tmp_path / "deep" / "packed")


def test_the_version_follows_answers_and_not_names(copy, tiny):
    name = "atlas/000/concepts.json"
    bundle = Bundle(copy)
    rewrite(bundle, copy, added={name: bundle.read(name).replace(b"part 1", b"spout")}, force=True)
    renamed = cave.load(copy)
    assert renamed.atlas("kettle").concepts[1].name == "spout" and renamed.version == tiny.version
    assert renamed.bundle.manifest.atlas_version != tiny.bundle.manifest.atlas_version
    edit_manifest(copy, calibration={"power": 2, "floor": 0.01, "threshold": 0.5})
    assert cave.load(copy).version != tiny.version


def test_nothing_is_overwritten_unasked(copy, tmp_path):
    bundle = Bundle(TINY)
    with pytest.raises(cave.BundleError, match="--force"):
        pack(bundle, copy)
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "keep.txt").write_text("mine")
    with pytest.raises(cave.BundleError, match="not a bundle"):
        pack(bundle, tmp_path / "notes", force=True)
    (copy / "keep.txt").write_text("mine")
    with pytest.raises(cave.BundleError, match=r"keep\.txt"):
        pack(bundle, copy, force=True)
    assert (tmp_path / "notes" / "keep.txt").exists() and (copy / "keep.txt").exists()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mine", "notes"]


def test_models_are_found_by_name(copy, monkeypatch):
    monkeypatch.setenv("CAVE_MODEL_STORE", str(copy.parent))
    assert locate("mine") == copy and locate("pascal12") == locate(None)
    with pytest.raises(cave.BundleError, match="mine, pascal12"):
        locate("theirs")


@pytest.mark.slow
def test_a_packed_model_needs_no_hub_and_an_unpacked_one_says_so(model, tmp_path):
    motorbike().save(tmp_path / "a.png")
    assert command("cave", "pack", "pascal12", tmp_path / "packed").returncode == 0
    no_hub = {"HF_HUB_CACHE": str(tmp_path / "empty"), "HF_HUB_OFFLINE": "1"}
    result = command(
        "cave", "classify", tmp_path / "a.png", "--json", "--model", tmp_path / "packed", **no_hub
    )
    assert_holds(json.loads(result.stdout), model.classify(tmp_path / "a.png").to_dict())
    assert_one_line_error(command("cave", "serve", "--port", free_port(), **no_hub), "cave pack")


def test_the_built_in_bundle_is_small_and_its_card_is_current(model):
    from cave.bundle.writing import sealed_card
    from cave_training.packaging.card import write_card

    files = [path for path in locate(None).rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in files) < 15_000_000
    card = (locate(None) / "MODEL_CARD.md").read_text("utf-8")
    manifest = model.bundle.manifest
    assert (
        card
        == sealed_card(
            write_card(manifest, learner_of(manifest).describe(), manifest.files)
        ).decode()
    )
    assert "research only" in card
