"""A checkpoint with the documented keys, from a network that is written here as the authors' is."""

import argparse
from itertools import pairwise

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torchvision.models import resnet50

import cave
from cave.photos.box import Box
from cave.photos.decoding import Photo
from cave_research.novum import read_checkpoint
from cave_training.errors import CheckpointError
from tests.support.rendered import SHAPES, write_csv
from tests.support.servers import assert_one_line_error, command


def holder(**children):
    return nn.ModuleDict(children)


def double(*widths):
    pairs = pairwise(widths)
    blocks = [(nn.Conv2d(a, b, 3, padding=1), nn.BatchNorm2d(b), nn.ReLU()) for a, b in pairs]
    return holder(doubleconv=nn.Sequential(*blocks[0], *blocks[1]))


def theirs():
    torch.manual_seed(0)
    r = resnet50()
    net = holder(
        extractor=nn.Sequential(r.conv1, r.bn1, r.relu, r.maxpool, r.layer1, r.layer2),
        extractor1=r.layer3,
        extractor2=r.layer4,
        upsample0=double(2048, 1024, 1024),
        upsample1=holder(doubleconv=double(2048, 1024, 512)),
        upsample2=holder(doubleconv=double(1024, 512, 256)),
    )
    return holder(module=holder(net=net, out_layer=nn.Linear(256, 128))).eval()


@torch.no_grad()
def their_features(model, image):
    net = model.module.net
    fine = net.extractor(image)
    middle = net.extractor1(fine)
    x = net.upsample0.doubleconv(net.extractor2(middle))
    for skip, block in ((middle, net.upsample1), (fine, net.upsample2)):
        x = F.interpolate(x, scale_factor=2, mode="bilinear", align_corners=True)
        x = block.doubleconv.doubleconv(torch.cat([skip, x], dim=1))
    return torch.einsum("oc,chw->ohw", model.module.out_layer.weight, x[0]).numpy()


def write_volume(path, rings, around):
    """A sphere whose poles repeat, as in the authors' meshes."""
    up, turn = np.meshgrid(
        np.linspace(0, np.pi, rings), np.arange(around) * 2 * np.pi / around, indexing="ij"
    )
    points = 0.3 * np.stack([np.sin(up) * np.cos(turn), np.sin(up) * np.sin(turn), np.cos(up)], -1)
    points = points.reshape(-1, 3).round(6)
    faces = [(i, i + 1, i + around) for i in range(len(points) - around)]
    lines = [f"{len(points)} {len(faces)} 0", *(" ".join(map(str, p)) for p in points)]
    path.parent.mkdir(parents=True)
    path.write_text("\n".join(["OFF", *lines, *(f"3 {a} {b} {c}" for a, b, c in faces)]) + "\n")
    return points


@pytest.mark.long
def test_an_imported_checkpoint_serves_the_authors_features(rendered, tmp_path):
    model, memory = theirs(), F.normalize(torch.randn(3 * 48 + 2560, 128), dim=1)
    content = {"state": model.state_dict(), "memory": memory, "timestamp": 1}
    torch.save(content | {"args": argparse.Namespace(lr=1e-4)}, tmp_path / "novum.pth")
    points = [
        write_volume(tmp_path / "volumes" / name / "01.off", rings, 8)
        for name, rings in zip(sorted(SHAPES), (5, 6, 4), strict=True)
    ]
    rows = [
        {
            "image": rendered / f"photos/{shape}{i}.png",
            "class": name,
            "azimuth": 90 * i,
            "elevation": 9,
        }
        for name, shape in SHAPES.items()
        for i in range(4)
    ]
    write_csv(tmp_path / "data.csv", rows)
    arguments = ["import-novum", tmp_path / "novum.pth", tmp_path / "data.csv"]
    arguments += ["--volumes", tmp_path / "volumes", "--out", tmp_path / "m", "--force"]
    arguments += ["--set", "concepts=3", "--set", "framing.height=64", "--set", "framing.width=64"]
    result = command("cave-train", *arguments)
    assert result.returncode == 0, result.stderr

    ours = cave.load(tmp_path / "m")
    reading = ours.engine.read(Photo(rendered / "photos/car0.png"), Box(0, 0, 128, 112))
    expected = their_features(model, torch.tensor(reading.image)[None])
    assert np.abs(reading.features - expected).max() < 1e-4 * np.abs(expected).max()
    for label, own in enumerate(points):
        volume, stored, seen = ours.bundle.volumes[ours.classes[label]]
        assert stored[: len(own)] == pytest.approx(
            memory[48 * label :][: len(own)].numpy(), abs=1e-3
        )
        assert volume.positions[: len(own)] == pytest.approx(own, abs=1e-6)
        assert (volume.positions * volume.normals).sum(axis=1).min() > 0.1
        assert not seen[len(own) :].any()
    assert ours.explain(rendered / "photos/car0.png").conservation.error < 1e-3
    assert "novum.pth" in (tmp_path / "m/MODEL_CARD.md").read_text("utf-8")

    write_volume(tmp_path / "volumes/zebra/01.off", 4, 8)
    assert_one_line_error(command("cave-train", *arguments), "2704 rows", "4 volumes")


def test_a_checkpoint_may_hold_no_other_class(tmp_path):
    torch.save({"state": {}, "args": argparse.ArgumentError}, tmp_path / "odd.pth")
    with pytest.raises(CheckpointError, match="not a NOVUM checkpoint"):
        read_checkpoint(tmp_path / "odd.pth")
