import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import trimesh
from scipy.spatial import KDTree
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from cave.arrays import unit
from cave.extractor.network import IMAGENET_DEVIATION, IMAGENET_MEAN
from cave.geometry.camera import Camera, Pose
from cave.geometry.raster import pixel_centres
from cave.geometry.volume import ellipsoid
from cave_training.data.reader import read_dataset
from cave_training.features.backbones.registry import new_network
from cave_training.features.backbones.resnet import Decoder
from cave_training.geometry.volumes import make_volumes
from cave_training.learners.linear import fit_linear
from cave_training.learners.registry import load_recipe
from cave_training.learners.volumes import losses
from cave_training.learners.volumes.banks import Banks, LearntBanks
from cave_training.learners.volumes.concepts import (
    cluster,
    concept_vectors,
    often_seen,
    replace_idle,
)
from cave_training.learners.volumes.losses import ViewpointLoss
from cave_training.learners.volumes.views import ViewSampler
from tests.support.rendered import SMALL

RESNET = "timm/resnet50.a1_in1k"


def test_the_contrastive_loss_is_equation_f1():
    torch.manual_seed(0)
    banks, features = Banks(2, 4, 3, 5), torch.nn.functional.normalize(torch.randn(3, 5), dim=1)
    labels, gaussians = [0, 1, 1], [2, 0, 3]
    neighbours = torch.tensor([[0, 1, 1, 0], [1, 0, 0, 0], [1, 1, 1, 1]]).bool()
    total = 0
    for f, y, k, near in zip(features, labels, gaussians, neighbours, strict=True):
        odds = (banks.gaussians @ f / 0.07).exp()
        own = sum(odds[y, j] for j in range(4) if j == k or not near[j])
        background = 0.005 * (banks.queue @ f / 0.07).exp().sum()
        total -= math.log(odds[y, k] / (own + odds[1 - y].sum() + background))
    found = losses.contrastive(
        features, torch.tensor(labels), torch.tensor(gaussians), neighbours, banks, 0.07, 0.005
    )
    assert found.item() == pytest.approx(total / 3, rel=1e-5)


def test_a_gaussian_moves_by_momentum_and_only_when_seen():
    banks = Banks(2, 2, 3, 2)
    banks.averages[:] = torch.tensor([1.0, 0])
    banks.blend(
        torch.tensor([1]), torch.tensor([[[0, 1.0], [0, 1.0]]]), torch.tensor([[0.5, 0]]), 0.9
    )
    moved = np.array([0.9, 0.05]) / math.hypot(0.9, 0.05)
    assert banks.gaussians.flatten().tolist() == pytest.approx([1, 0, 1, 0, *moved, 1, 0])
    newest = banks.queue[0].clone()
    banks.enqueue(torch.ones(2, 2))
    assert torch.equal(banks.queue, torch.stack([torch.ones(2), torch.ones(2), newest]))


def test_a_point_samples_the_cell_that_it_lies_in():
    features = torch.eye(6).reshape(1, 6, 2, 3)
    assert losses.sample_features(features, torch.tensor([[[20.0, 12.0]]]), (24, 16))[
        0, 0, 5
    ] == pytest.approx(1)


def test_rare_gaussians_are_left_out_of_concepts():
    features = np.array([[1, 0.1], [1, -0.1], [0.1, 1], [-0.1, 1], [-1, 0]])
    members = cluster(features, often_seen(np.array([0.5, 0.1, 0.9, 0.3, 0.09]), 0.1, 2), 2, 0)
    assert members[4] == -1
    assert np.sort(concept_vectors(features, members, 2), axis=0) == pytest.approx(
        np.array([[0, 0], [1, 1]])
    )
    assert often_seen(np.array([0.01, 0.03, 0.02]), 0.1, 2).tolist() == [False, True, True]


def test_gaussians_fall_on_their_own_part_of_the_object_even_when_flipped(rendered):
    """The rendered cars are coloured by position: greener to the rear, and bluer higher up."""
    recipe = load_recipe("quick", [*SMALL, "views.occluded=0", "views.grey=0", "views.scenes=0"])
    dataset = read_dataset(rendered)
    volumes = make_volumes(dataset, recipe)
    views, car, agreements = (
        ViewSampler(dataset, volumes, recipe, 8),
        dataset.classes.index("car"),
        [],
    )
    for view in (views[index] for index in range(150)):
        seen = view.facing > 0.3
        if view.label == car and seen.any() and np.ptp(volumes[car].positions[seen, 1]) > 0.5:
            x, y = view.points[seen].astype(int).T
            pixels = view.image[:, y, x].T * IMAGENET_DEVIATION + IMAGENET_MEAN
            agreements.append(np.corrcoef(pixels[:, 1], volumes[car].positions[seen, 1])[0, 1])
            assert view.allowed[y // 8, x // 8, car].mean() > 0.8
    assert len(agreements) > 15 and np.quantile(agreements, 0.2) > 0.3


def test_folding_does_not_change_the_backbone():
    torch.manual_seed(0)
    network, images = new_network(RESNET).eval(), torch.randn(4, 3, 64, 64)
    with torch.no_grad():
        pairs = zip(network.frozen_backbone()(images), network.backbone(images), strict=True)
        assert all(torch.allclose(ours, theirs, atol=1e-3) for ours, theirs in pairs)


@pytest.mark.parametrize("classes", [2, 3])
def test_the_linear_classifier_applies_to_features_as_they_are(classes):
    labels = np.arange(60) % classes
    pooled = 50 + 9 * (np.random.default_rng(0).normal(size=(60, 5)) + np.eye(5)[labels])
    fitted = fit_linear(pooled, labels, classes)
    plain = make_pipeline(StandardScaler(), LogisticRegression(C=0.1)).fit(pooled, labels)
    ours = (pooled @ fitted["weight"].T + fitted["bias"]).argmax(axis=1)
    assert np.array_equal(ours, plain.predict(pooled)) and fit_linear(pooled, labels, 4) is None


def test_the_decoders_have_their_documented_sizes():
    paper, quick = (new_network(RESNET, name) for name in ("paper", "quick"))
    assert round(sum(p.numel() for p in paper.parameters()) / 1e6) == 81
    assert round(sum(p.numel() for p in quick.decoder.parameters()) / 1e6) == 2


def test_chunks_change_neither_the_loss_nor_its_gradient(monkeypatch):
    torch.manual_seed(0)
    banks, features = Banks(3, 10, 6, 5), torch.randn(23, 5, requires_grad=True)
    rest = (
        torch.randint(3, (23,)),
        torch.randint(10, (23,)),
        torch.rand(23, 10) < 0.3,
        banks,
        0.5,
        0.1,
    )
    whole = losses.contrastive(features, *rest)
    monkeypatch.setattr(losses, "MOST_LOGITS", 36 * 4)
    chunked = losses.contrastive(features, *rest)
    assert chunked.item() == pytest.approx(whole.item())
    assert torch.allclose(
        *(torch.autograd.grad(x, features)[0] for x in (whole, chunked)), atol=1e-7
    )


@pytest.mark.parametrize("shape", ["cuboid", "sphere", "cad"])
def test_other_volumes_lie_on_their_surface_and_face_outwards(rendered, tmp_path, shape):
    half = np.array([0.2, 0.4, 0.1])
    (tmp_path / "cad").mkdir()
    model = trimesh.creation.box(2 * half) + trimesh.creation.box(half)  # with an inside
    model.faces[::2] = model.faces[::2, ::-1]
    model.export(tmp_path / "cad/car.off")
    dataset = read_dataset(rendered)
    dataset = replace(dataset, root=tmp_path, objects=tuple(dataset.objects_in("train", "car")))
    (volume,) = make_volumes(dataset, load_recipe("quick", [f"volume={shape}"]))
    points = volume.positions
    level = (
        np.linalg.norm(points, axis=1) / 0.4
        if shape == "sphere"
        else np.abs(points / half).max(axis=1)
    )
    assert level == pytest.approx(np.ones(320), abs=1e-4)
    assert (points * volume.normals).sum(axis=1).min() > 0.09
    nearest = np.sort(np.linalg.norm(points[:, None] - points, axis=2), axis=1)[:, 1]
    assert nearest.min() > 0.4 * nearest.max()


def test_an_idle_concept_takes_half_of_the_busiest_and_no_match_moves():
    random = np.random.default_rng(0)
    centres = np.repeat([[1, 0, 0.5, 0], [1, 0, -0.5, 0], [0, 1, 0, 0]], [100, 100, 60], axis=0)
    cells = unit(centres + random.normal(0, 0.02, centres.shape) + (0, 0, 0, 0.3))
    concepts = np.array([[1.0, 0, 0, 0], [0, 1, 0, 0], [-1, 0, 0, 0]])
    before, after = cells @ concepts.T, cells @ replace_idle(concepts, cells).T
    assert np.bincount(after.argmax(axis=1)).tolist() == [100, 60, 100]
    assert np.abs(after.max(axis=1) - before.max(axis=1)).max() < 0.02


def test_training_splits_the_decoders_sums_without_changing_them():
    torch.manual_seed(0)
    decoder = Decoder("quick", (512, 1024, 2048), 0).eval()
    taps = [torch.rand(2, c, s, s) for c, s in ((512, 9), (1024, 5), (2048, 3))]
    joined, decoder.training = decoder(*taps), True  # batch norm stays as it is
    assert torch.allclose(decoder(*taps), joined, atol=1e-5)


def test_the_viewpoint_loss_is_least_at_a_planted_viewpoint():
    volume = ellipsoid(-np.array([0.16, 0.45, 0.12]), np.array([0.16, 0.45, 0.12]), 320)
    torch.manual_seed(0)
    gaussians = LearntBanks(torch.tensor(volume.positions)[None], 1, 64).gaussians.detach()
    camera = Camera(Pose(50, 20), 14, 112, 112)
    pixels, seen = camera.project(volume.positions), volume.facing(camera) > 0
    nearest = KDTree(pixels[seen]).query(8 * pixel_centres(28, 28))[1]
    features = gaussians[0, seen][nearest].permute(2, 0, 1)[None]
    corners = torch.tensor(np.array([[pixels.min(axis=0), pixels.max(axis=0)]])).float()
    aspect = torch.tensor([math.log(np.divide(*np.ptp(pixels, axis=0)))])

    def loss(sight):
        batch = SimpleNamespace(
            sight=torch.tensor(sight)[None].float(),
            corners=corners,
            aspect=aspect,
            label=torch.tensor([0]),
        )
        return ViewpointLoss([volume])(features, gaussians, batch, (224, 224)).item()

    by_azimuth = {a: loss(Pose(a, 20).rotation()[2]) for a in range(20, 360, 30)}
    assert min(by_azimuth, key=by_azimuth.get) == 50 and loss(np.zeros(3)) == 0


def test_a_views_sight_agrees_with_the_gaussians_that_face_it(rendered):
    recipe, dataset = load_recipe("quick", [*SMALL, "views.occluded=0"]), read_dataset(rendered)
    volumes = make_volumes(dataset, recipe)
    views = ViewSampler(dataset, volumes, recipe, 8)
    posed = [view for view in map(views.__getitem__, range(40)) if view.sight.any()]
    assert len(posed) > 15
    for view in posed:
        seen = view.facing > 0
        assert (volumes[view.label].normals[seen] @ view.sight).min() > -0.1
        assert (view.corners[0] - 1 <= view.points[seen]).all()
        assert (view.points[seen] <= view.corners[1] + 1).all()


def test_blank_views_are_all_background_and_change_no_other_view(rendered):
    dataset, recipes = read_dataset(rendered), ["views.blanks=0", "views.blanks=0.25"]
    recipes = [load_recipe("quick", [*SMALL, change]) for change in recipes]
    usual, mixed = (ViewSampler(dataset, make_volumes(dataset, r), r, 8) for r in recipes)
    blanks = [mixed[n] for n in range(60) if not np.array_equal(usual[n].image, mixed[n].image)]
    assert 7 < len(blanks) < 24
    for view in blanks:
        assert view.allowed[..., -1].all() and not view.allowed[..., :-1].any()
        assert not view.votes.any() and not view.facing.any()
