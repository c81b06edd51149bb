import csv

import numpy as np
import pytest
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

import cave
import cave_training
from cave.extractor.network import network_input
from cave.geometry.camera import BoxCamera, Pose
from cave.photos.box import Box
from cave_training.data.reader import read_dataset
from cave_training.data.source import Source
from cave_training.errors import EstimatorError
from cave_training.geometry.meshes import flat_mesh
from cave_training.geometry.poses.estimates import estimate
from cave_training.geometry.poses.orient_anything import OrientAnything, square
from cave_training.learners.registry import load_recipe
from cave_training.packaging.atlas.phrases import places
from tests.support.photos import TINY
from tests.support.rendered import write_csv
from tests.support.servers import assert_one_line_error, command, serving
from tests.support.training import learner_for


def checkpoint(path, outputs, peaks):
    """DINOv2-small, and a head that is random but for a strong bias towards `peaks`."""
    torch.manual_seed(0)
    body = load_file(hf_hub_download("facebook/dinov2-small", "model.safetensors"))
    state = {f"dinov2.{key}": value for key, value in body.items()}
    for name, inputs in (("net1", 384), ("net2", outputs)):
        layers = torch.nn.Sequential(
            torch.nn.Linear(inputs, outputs), torch.nn.BatchNorm1d(outputs)
        )
        state |= {f"down_sampler.{name}.{key}": v for key, v in layers.state_dict().items()}
    state["down_sampler.net2.1.bias"][peaks] = 50
    torch.save(state, path)
    return state


@pytest.mark.parametrize(("outputs", "theta"), [(722, 10), (902, -80)])
def test_orient_anything_reads_both_heads(rendered, tmp_path, outputs, theta):
    checkpoint(tmp_path / "w.pt", outputs, [300, 360 + 110, 540 + 100, outputs - 2])
    found = estimate(read_dataset(rendered).objects[:2], str(tmp_path / "w.pt"))
    assert list(found.values()) == [(Pose(300, 20, theta), pytest.approx(1))] * 2


def test_orient_anything_computes_what_dinov2_and_its_head_do(rendered, tmp_path):
    from transformers import AutoModel

    state, item = checkpoint(tmp_path / "w.pt", 902, []), read_dataset(rendered).objects[0]
    picture = square(item)
    inside = np.argwhere((np.asarray(picture) != 255).any(axis=2))
    assert np.ptp(inside, axis=0).max() + 1 == 218  # 85% of 256
    with torch.no_grad():
        body = AutoModel.from_pretrained("facebook/dinov2-small")
        x = body(torch.tensor(network_input(picture))[None]).pooler_output[0]
    weight, bias = (
        [state[f"down_sampler.net{n}.0.{k}"] for n in (1, 2)] for k in ("weight", "bias")
    )
    x = weight[1] @ (weight[0] @ x + bias[0]).relu() + bias[1]
    ((pose, confidence),) = OrientAnything(tmp_path / "w.pt")([item])
    assert (pose.azimuth, pose.elevation) == (x[:360].argmax(), x[360:540].argmax() - 90)
    assert confidence == pytest.approx(torch.sigmoid(x[-2] - x[-1]).item(), abs=1e-3)

    del state["dinov2.layernorm.weight"]
    torch.save(state, tmp_path / "w.pt")
    with pytest.raises(EstimatorError, match=r"layernorm\.weight is missing"):
        OrientAnything(tmp_path / "w.pt")


@pytest.mark.slow
def test_a_model_fills_in_viewpoints_that_a_person_can_then_correct(trained, rendered, tmp_path):
    with (rendered / "objects.csv").open(encoding="utf-8") as file:
        truth = [
            row | {"image": rendered / row["image"], "parts": ""} for row in csv.DictReader(file)
        ]
    blank = dict.fromkeys(["azimuth", "elevation", "theta", "distance", "px", "py"], "")
    write_csv(tmp_path / "in.csv", [row | blank if row["class"] == "car" else row for row in truth])
    out = tmp_path / "elsewhere/poses.csv"
    result = command(
        "cave-train", "poses", tmp_path / "in.csv", "--estimator", trained, "--out", out
    )
    assert result.returncode == 0, result.stderr
    with out.open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [row["pose_source"] for row in rows] == ["estimated"] * 38 + ["labelled"] * 76
    assert all(0 <= float(row["confidence"]) <= 1 for row in rows[:38])
    assert not any(row["class"].startswith("=") for row in rows)  # a spreadsheet would run it
    gaps = [float(a["azimuth"]) - float(b["azimuth"]) for a, b in zip(rows, truth, strict=True)]
    assert np.mean(np.cos(np.radians(gaps[:38])) > 0.7) > 0.5 and not any(gaps[38:])

    rows[0]["azimuth"] = "123"
    write_csv(out, rows)
    data = learner_for(load_recipe("quick"), tmp_path, estimator=str(out)).prepare(
        Source(tmp_path / "in.csv")
    )
    assert data.dataset.objects[0].camera.pose.azimuth == 123
    assert data.facts["poses"] == "estimated"
    ignoring = load_recipe("quick", ["poses=estimated"])
    first, again = (
        learner_for(ignoring, tmp_path, estimator=str(trained)).prepare(Source(rendered))
        for _ in "ab"
    )
    assert first.dataset == again.dataset
    assert all(
        o.pose.azimuth != float(t["azimuth"])
        for o, t in zip(first.dataset.objects, truth, strict=True)
    )


@pytest.mark.slow
def test_an_estimator_that_cannot_run_stops_the_run_and_offers_none(folders, tmp_path):
    where = ["--out", tmp_path / "m", "--work", tmp_path / "work"]
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "hub")}
    result = command("cave-train", "run", folders, "--poses", "estimated", *where, **offline)
    assert_one_line_error(result, "Orient-Anything", "--poses none")
    with pytest.raises(EstimatorError, match=r"no class 'bottle'.*--poses none"):
        cave_training.train(folders, tmp_path / "m", work=tmp_path, estimator=TINY)
    assert not list(tmp_path.rglob("*.pt"))


def test_the_flat_layout_spans_any_box():
    camera = BoxCamera.over(Box(10, 20, 110, 50))
    corners = np.array([[-0.5, 0, 0.5], [0.5, 0, -0.5]])
    assert camera.project(corners) == pytest.approx(np.array([[10, 20], [110, 50]]))
    assert camera.position + 100 * camera.rays(camera.project(corners)) == pytest.approx(corners)


def test_the_flat_layouts_left_is_the_pictures():
    mesh = flat_mesh()
    x, y = BoxCamera.over(Box(0, 0, 100, 100)).project(mesh.centres).T
    words = {" ".join(own): region for own, region in places(mesh, np.ones(len(x), bool))}
    assert np.array_equal(words["upper left"], (x < 42) & (y < 50))


@pytest.mark.slow
def test_class_folders_alone_give_a_model_that_says_it_has_no_poses(flat_bundle, rendered):
    assert cave.load(flat_bundle).bundle.manifest.figures["accuracy.boxed"]["value"] > 0.9
    card = (flat_bundle / "MODEL_CARD.md").read_text("utf-8")
    assert "no viewpoints" in card and "no background photos" in card
    with serving(cave.load(flat_bundle)) as client:
        photo = (rendered / "photos/chair35.png").read_bytes()
        answer = client.post("/explain?pose=true", content=photo).json()
        assert (answer["label"], answer["pose"]) == ("chair", None)
        assert client.get("/model").json()["poses"] == "none"
        assert {c["consistency"] for c in client.get("/concepts").json()["classes"]} == {None}
        names = [c["name"] for c in client.get("/concepts/car").json()["concepts"]]
        values = client.get("/concepts/car/mesh?format=json").json()
    centres = np.array(values["vertices"])[values["faces"]].mean(axis=1)
    places = [
        np.average(centres[:, 2], weights=np.add(c["values"], 1e-9)) for c in values["concepts"]
    ]
    low, high = (
        [z for z, name in zip(places, names, strict=True) if words & set(name.split())]
        for words in ({"lower", "bottom"}, {"upper", "top"})
    )
    assert max(low) < min(high)
