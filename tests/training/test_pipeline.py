import re
import shutil
from functools import partial

import numpy as np
import pytest
import torch
import trimesh
from PIL import Image

import cave
import cave_training
from cave.bundle.reading import Bundle
from cave.bundle.writing import head_files, rewrite
from cave.head.match import BACKGROUND
from cave_training.data.dataset import HELD_OUT, TRAIN
from cave_training.data.reader import read_dataset
from cave_training.data.source import Source
from cave_training.errors import CheckpointError
from cave_training.geometry.poses.estimates import kept_estimates
from cave_training.geometry.volumes import make_volumes
from cave_training.learners.registry import load_recipe
from cave_training.learners.training_set import read_for_training
from cave_training.learners.volumes import feeding, loop
from cave_training.learners.volumes.checkpoint import checkpoint_path
from cave_training.learners.volumes.views import ViewSampler
from cave_training.packaging.calibration import fit_probabilities, fit_threshold
from tests.support.engines import tiny_resnet, write_tiny_dinov2
from tests.support.photos import FIXTURES, blobs, decode
from tests.support.rendered import RESNET18, SMALL
from tests.support.servers import assert_one_line_error, assert_problem, command, serving
from tests.support.training import learner_for, trained_model


def test_a_run_gives_a_model_that_has_learnt(trained, rendered):
    model = cave.load(trained)
    figures = model.bundle.manifest.figures
    assert figures["accuracy.boxed"]["value"] > 0.9 and figures["accuracy.boxed"]["n"] == 24
    assert (
        figures["baseline.boxed"]["value"] > 0.7 and figures["conservation_worst"]["value"] < 1e-3
    )
    assert model.explain(rendered / "photos/car35.png").label == "car"
    assert model.classify(blobs(5000, (128, 112))).label is None
    assert "CC0" in (trained / "MODEL_CARD.md").read_text("utf-8")


def test_the_atlas_uses_the_right_meshes_and_concepts_sit_apart_on_them(trained):
    pages = cave.load(trained).bundle.atlas
    assert [page.measured_on.mesh for page in pages] == ["seat.ply", "built-in", "volume"]
    for page in pages:
        importance = [concept.importance for concept in page.concepts]
        assert importance == sorted(importance, reverse=True) and 0 < page.consistency < 1
        assert len({concept.name for concept in page.concepts}) == 6
        assert page.concepts[0].on_mesh > 0.15  # so the seat was scaled down from millimetres
        found = page.relevance[page.relevance.any(axis=1)]
        centres = found @ page.mesh.centres / found.sum(axis=1, keepdims=True)
        assert np.ptp(centres, axis=0).max() > 0.1


def test_a_bundle_keeps_example_patches_of_its_own_photos(trained):
    with serving(cave.load(trained)) as client:
        first = client.get("/concepts/car").json()["concepts"][0]
        strip = decode(client.get("/concepts/car/examples?concept=0").content)
        assert_problem(client.get("/concepts/car/examples?concept=6"), 404, "0 to 5")
    assert first["examples"] == 6 and strip.size == (6 * 96, 96) and np.std(strip) > 10
    assert f'# "car/0" = "{first["name"]}"' in (trained / "names.toml").read_text("utf-8")


def test_a_bundle_holds_no_path_of_this_machine(trained, rendered):
    exported = tiny_resnet().describe(32, 32)[0].files
    for name in ("manifest.json", "MODEL_CARD.md", "network.onnx"):
        content = exported[name] if name in exported else (trained / name).read_bytes()
        assert str(rendered.parent).encode() not in content and b".py" not in content


def test_fitting_sees_only_training_photos(rendered):
    recipe = load_recipe("quick", SMALL)
    dataset = read_dataset(rendered).set_aside(0.1, HELD_OUT, 0)
    views = ViewSampler(dataset, make_volumes(dataset, recipe), recipe, 8)
    assert {photo.split for photo in [o.photo for o in views.objects] + views.backgrounds} == {
        TRAIN
    }
    assert (len(views.objects), len(views.occluders.photos)) == (81, 18)


@pytest.mark.slow
def test_an_interrupted_run_ends_where_an_unbroken_one_does(rendered, tmp_path, monkeypatch):
    recipe = load_recipe(
        "quick",
        [*SMALL, RESNET18, "epochs=3", "framing.height=32", "framing.width=32", "batch_size=30"],
    )
    dataset = read_dataset(rendered)
    volumes = make_volumes(dataset, recipe)
    unbroken = loop.fit(dataset, volumes, recipe, tmp_path / "a.pt").model.state_dict()
    save = loop.save_checkpoint

    def save_and_die(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "save_checkpoint", save_and_die)
        loop.fit(dataset, volumes, recipe, tmp_path / "b.pt")
    resumed = loop.fit(dataset, volumes, recipe, tmp_path / "b.pt").model.state_dict()
    assert all(torch.equal(unbroken[name], resumed[name]) for name in unbroken)

    (tmp_path / "damaged.pt").write_text("oops")
    content = (tmp_path / "a.pt").read_bytes()
    (tmp_path / "dented.pt").write_bytes(content[:90_000] + bytes(4096) + content[94_096:])
    for name in "damaged.pt", "dented.pt":
        with pytest.raises(CheckpointError, match="delete"):
            loop.fit(dataset, volumes, recipe, tmp_path / name)


@pytest.mark.long
def test_the_paper_recipe_runs_from_viewpoints_alone(rendered, tmp_path):
    """No split, distance, centre or background photos; a trained backbone, at a reduced size."""
    lines = [line.split(",") for line in (rendered / "objects.csv").read_text().splitlines()]
    kept = [[*cells[:2], *cells[3:9]] for cells in lines[:1] + lines[1::6]]
    (tmp_path / "photos").symlink_to(rendered / "photos")
    (tmp_path / "few.csv").write_text("\n".join(map(",".join, kept)))
    changes = [*SMALL, RESNET18, "epochs=1", "framing.height=32", "framing.width=64"]
    model = cave_training.train(
        tmp_path / "few.csv", tmp_path / "out", recipe="paper", set=changes, work=tmp_path
    )
    assert model.bundle.manifest.backbone is None and not len(
        model.bundle.head.concepts(BACKGROUND)
    )
    answer = model.explain(rendered / "photos/car0.png")
    assert sum(answer.logits.values()) > 0.5 and answer.conservation.error < 1e-3
    assert "no background photos" in (tmp_path / "out/MODEL_CARD.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--set", "epoch=1"], "epoch"),
        (["--set", "epochs=0"], "epochs"),
        (["--set", "epochs"], "KEY=VALUE"),
        (["--set", "concepts=500"], "gaussians"),
        (["--set", "meshes.zebra=z.obj"], "zebra"),
        (["--recipe", "slow"], "quick, paper"),
    ],
)
def test_a_mistake_gives_one_line(rendered, tmp_path, arguments, words):
    assert_one_line_error(
        command("cave-train", "run", rendered, "--out", tmp_path / "m", *arguments), words
    )


def test_a_bundle_is_not_replaced_without_force(rendered, trained):
    assert_one_line_error(command("cave-train", "run", rendered, "--out", trained), "--force")


def test_a_recipe_file_changes_its_base_and_carries_a_version(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text('\ufeffversion = 1\nbase = "paper"\n[framing]\nwidth = 640\n', "utf-8")
    recipe = load_recipe(str(path), ["framing.height=320", "terms=free for all"])
    assert (recipe.decoder, recipe.framing.width, recipe.framing.height) == ("paper", 640, 320)
    assert recipe.terms == "free for all"
    path.write_text("version = 2")
    with pytest.raises(cave.CaveError, match="upgrade"):
        load_recipe(str(path))


def test_calibration_recovers_a_planted_law():
    random = np.random.default_rng(0)
    logits = random.random((20_000, 3)) ** 4
    odds = (logits + 0.05) ** 2
    truth = (
        random.random((20_000, 1)) > (odds / odds.sum(axis=1, keepdims=True)).cumsum(axis=1)
    ).sum(axis=1)
    assert fit_probabilities(logits, truth) == pytest.approx((2, 0.05), rel=0.15)


def test_the_threshold_seldom_loses_over_5_percent_and_takes_the_middle_of_a_gap():
    samples = np.random.default_rng(0).random((500, 140))  # a threshold t loses the share t
    lost = np.array([fit_threshold(known, np.empty(0)) for known in samples])
    assert 0.005 < (lost > 0.05).mean() < 0.05
    known = np.linspace(0.4, 0.6, 101)
    assert fit_threshold(known, np.array([0.1, 0.5])) == pytest.approx(0.402)
    assert fit_threshold(known, np.array([0.1])) == pytest.approx(0.251)


@pytest.mark.slow
def test_single_stages_start_from_a_bundle(trained, rendered, tmp_path):
    before = cave.load(trained)
    own = shutil.copytree(trained, tmp_path / "a")
    (own / "names.toml").write_text('"car/0" = "grille"')
    stage = command(
        "cave-train", "atlas", own, rendered, "--out", own, "--force", "--set=terms=MIT"
    )
    assert stage.returncode == 0, stage.stderr
    repainted = cave.load(tmp_path / "a")
    assert (repainted.version, repainted.bundle.manifest.terms) == (before.version, "MIT")
    assert repainted.atlas("car").names[0] == "grille"
    assert repainted.bundle.atlas[0].measured_on.mesh == "seat.ply"
    arguments = ["concepts", trained, rendered, "--out", tmp_path / "c", "--set"]
    assert command("cave-train", *arguments, "concepts=4", "--set=payment=match").returncode == 0
    fewer = cave.load(tmp_path / "c")
    assert (before.engine.head.payment, fewer.engine.head.payment) == ("lead", "match")
    assert (fewer.concepts_per_class, fewer.classify(rendered / "photos/car35.png").label) == (
        4,
        "car",
    )
    assert_one_line_error(command("cave-train", *arguments, "epochs=4"), "settled in training")


def test_classes_that_differ_from_the_models_are_named(rendered):
    own = read_dataset(rendered).classes
    for classes, words in (
        (own[1:], re.escape(f"only the data has {own[0]}")),
        ([*own, "zebra"], "only the model has zebra"),
    ):
        with pytest.raises(cave.CaveError, match=words):
            read_for_training(Source(rendered), "", classes)


def test_a_checkpoint_is_named_by_the_contents_of_all_that_it_learns_from(
    rendered, tiny_backbone, tmp_path
):
    data, backbone = (
        shutil.copytree(rendered, tmp_path / "d"),
        shutil.copytree(tiny_backbone, tmp_path / "b"),
    )
    mask = np.array(Image.open(data / "photos/car0.parts.png")) > 0
    Image.fromarray(mask).save(data / "door.png")
    (data / "parts.csv").write_text("image,class,part,mask\nphotos/car0.png,car,door,door.png\n")

    def name(*changes):
        recipe = load_recipe(
            "dino", [f"backbone={backbone}", f"meshes.flask={data}/seat.ply", *changes]
        )
        return checkpoint_path(tmp_path, learner_for(recipe).prepare(Source(data)), recipe)

    names = [name()]
    assert name("terms=MIT", f"backbone={tiny_backbone}") == names[0]
    mask[tuple(np.argwhere(mask).mean(axis=0).astype(int))] ^= True  # its box stays the same
    Image.fromarray(mask).save(data / "door.png")
    names.append(name())
    trimesh.creation.box().export(data / "seat.ply")
    names.append(name())
    write_tiny_dinov2(backbone, depth=3)
    assert len({*names, name()}) == 4


def test_estimates_are_kept_by_the_estimators_contents(tmp_path):
    folder, dataset = (
        shutil.copytree(FIXTURES / "released-2/volumes", tmp_path / "m"),
        read_dataset(FIXTURES / "released-2/data"),
    )
    first, _ = (kept_estimates(dataset, str(folder), tmp_path / "w") for _ in "ab")
    bundle = Bundle(folder)
    turned = {name: v._replace(features=v.features[::-1]) for name, v in bundle.volumes.items()}
    volumes = {"volumes.safetensors": head_files(bundle.head, turned)["volumes.safetensors"]}
    rewrite(bundle, folder, volumes, force=True)
    assert kept_estimates(dataset, str(folder), tmp_path / "w") != first
    assert len(list((tmp_path / "w").iterdir())) == 2


@pytest.mark.slow
def test_workers_that_are_spawned_draw_the_same_views(
    rendered, tiny_backbone, tmp_path, monkeypatch
):
    changes = [*SMALL, f"backbone={tiny_backbone}", "framing.size=98", "cached_views=0", "epochs=1"]
    recipe = load_recipe("dino", changes)
    alone = trained_model(rendered, recipe, tmp_path / "a").state_dict()
    monkeypatch.setattr(feeding, "workers", lambda device: 1)
    monkeypatch.setattr(
        feeding, "DataLoader", partial(feeding.DataLoader, multiprocessing_context="spawn")
    )
    spawned = trained_model(rendered, recipe, tmp_path / "b").state_dict()
    torch.testing.assert_close(spawned["banks.field"], alone["banks.field"], atol=0.02, rtol=0)
