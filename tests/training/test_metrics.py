import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.linalg import sqrtm

from cave.bundle.network import StoredNetwork
from cave.geometry.camera import Pose
from cave.photos.box import Box
from cave.photos.decoding import Photo
from cave_research.ablations.dictionaries import frechet_distance
from cave_research.attribution import BUILT_IN as ATTRIBUTIONS
from cave_research.attribution import attribute_by
from cave_research.attribution.gradients import ConceptModel, vanilla_lrp
from cave_training.data.masks import read_masks
from cave_training.data.reader import read_dataset
from cave_training.errors import DataError
from cave_training.evaluation.conditions import CORRUPTIONS, GREY, OCCLUSIONS, Conditions
from cave_training.evaluation.explanations import _nested_mean
from cave_training.evaluation.figures import calibration_error, proportion
from cave_training.evaluation.localisation import coverage, localisation, on_canvas
from cave_training.evaluation.viewpoints import pose_error
from cave_training.features.backbones.registry import rebuilt_network
from tests.support.engines import engine_on, tiny_resnet
from tests.support.photos import MOTORBIKE_BOX, blobs, motorbike


def pixels(case):
    return np.asarray(case.photo.crop(Box(0, 0, *case.photo.size), case.photo.size))


def test_wilsons_interval_by_hand():
    found = proportion([1] * 8 + [0] * 2)
    assert (found.value, found.low, found.high) == pytest.approx((0.8, 0.4902, 0.9433), abs=1e-4)


def test_calibration_error_by_hand():
    confidences, right = np.array([0.95, 0.95, 0.55, 1.0]), np.array([True, False, True, True])
    assert calibration_error(confidences, right) == pytest.approx((0.9 + 0.45) / 4)


def test_localisation_by_hand():
    """The top tenth is the first row. The part, once grown, has 9 pixels, 3 of them in that row."""
    attribution = np.full((10, 10), 0.1)
    attribution[0] = [1] * 7 + [1, 3, 3]
    near, far = np.zeros((2, 10, 10), bool)
    near[1, 8], far[8, 1] = True, True
    assert localisation(attribution, [far, near]) == pytest.approx((3 + 10 * 7 / 14) / (10 + 9))
    assert localisation(attribution, [far]) == localisation(-attribution, [near]) == 0


def test_coverage_by_hand():
    assert coverage(np.array([[[1.0, 1, -5]], [[0, 2, 4]]]), np.array([[True, True, False]])) == 0.5


def test_real_pascal_part_files(voc, model):
    objects = [item for item in read_dataset(voc).objects if item.masks]
    found = {(item.label, read_masks(item).source) for item in objects}
    assert found >= {
        ("car", "parts"),
        ("bus", "parts"),
        ("aeroplane", "parts"),
        ("boat", "mask"),
        ("chair", "mask"),
    }
    chairs = [read_masks(item).whole for item in objects if item.label == "chair"]
    assert len({mask.tobytes() for mask in chairs}) == len(chairs) == 4

    item = next(item for item in objects if item.label == "aeroplane")
    masks, frame = read_masks(item), model.engine.framing.frame(item.photo.size, item.box)
    assert Image.fromarray(masks.whole).getbbox() == pytest.approx(item.box, abs=5)
    parts, whole = [on_canvas(part, frame) for part in masks.parts], on_canvas(masks.whole, frame)
    largest = max(parts, key=np.sum).astype(float)
    assert (
        localisation(largest, parts)
        > 0.85
        > 0.1
        > localisation(np.roll(largest, 100, axis=0), parts)
    )
    assert coverage(whole[None] + 0.0, whole) == 1 and coverage(
        np.ones((1, 224, 224)), whole
    ) == pytest.approx(whole.mean())


def test_a_mask_of_the_wrong_size_is_refused(rendered, tmp_path):
    blobs(0).save(tmp_path / "mask.png")
    with pytest.raises(DataError, match="96×64 px, and its photo is 128×112"):
        read_masks(
            replace(read_dataset(rendered).objects[0], masks=(("mask", tmp_path / "mask.png"),))
        )


@pytest.mark.parametrize("level", OCCLUSIONS)
def test_occlusion_hides_its_share_of_the_object_and_is_seeded(rendered, level):
    dataset = read_dataset(rendered)
    conditions, (low, high) = Conditions(dataset.backgrounds, 0), OCCLUSIONS[level]
    for masked in dataset.objects[::9]:
        for item in (masked, replace(masked, masks=())):
            case = conditions.case(item, level)
            assert low <= case.hidden[read_masks(item).whole].mean() <= high
            changed = (pixels(case) != pixels(conditions.case(item, "boxed"))).any(axis=2)
            assert not changed[~case.hidden].any() and changed[case.hidden].mean() > 0.99
    assert np.array_equal(pixels(case), pixels(conditions.case(item, level)))
    assert not np.array_equal(
        case.hidden, Conditions(dataset.backgrounds, 1).case(item, level).hidden
    )


def test_removals_and_corruptions_do_what_they_say(rendered):
    item, conditions = read_dataset(rendered).objects[0], Conditions([], 0)
    shape = read_masks(item).whole
    assert np.array_equal(
        (pixels(conditions.case(item, "object_removed")) == GREY).all(axis=2), shape
    )
    assert np.array_equal(
        (pixels(conditions.case(item, "background_removed")) == GREY).all(axis=2), ~shape
    )
    clean = np.asarray(motorbike(), float)
    fog, snow, blur, dark = (
        np.asarray(f(motorbike(), 600, np.random.default_rng(0)), float)
        for f in CORRUPTIONS.values()
    )
    assert (
        fog.std() < 0.6 * clean.std()
        and snow.mean() > clean.mean() + 25
        and dark.mean() < 0.3 * clean.mean()
    )
    assert np.abs(np.diff(blur, axis=0)).mean() < 0.3 * np.abs(np.diff(clean, axis=0)).mean()


def test_the_frechet_distance_is_the_textbooks():
    random = np.random.default_rng(0)
    a, b = random.normal(size=(60, 4)), random.normal(1, 2, (50, 4)) @ random.normal(size=(4, 4))
    first, second = (np.cov(x.T, bias=True) for x in (a, b))
    squared = ((a.mean(axis=0) - b.mean(axis=0)) ** 2).sum() + np.trace(
        first + second - 2 * sqrtm(first @ second).real
    )
    assert frechet_distance(a, b) == pytest.approx(np.sqrt(squared))


def test_the_torch_model_gives_the_served_contributions(model):
    reading = model.engine.read(Photo(motorbike()), Box(*MOTORBIKE_BOX))
    label, network = model.class_index("motorbike"), rebuilt_network(StoredNetwork.of(model.bundle))
    twin = ConceptModel(network, model.engine.head, label, reading.grid.counted)
    found = twin(torch.tensor(reading.image)[None])[0].numpy()
    assert found.max() > 0.005
    assert found == pytest.approx(reading.match.contributions[label], abs=1e-4)


@pytest.fixture(scope="module")
def small():
    network = tiny_resnet().requires_grad_(False)
    engine = engine_on(network, 56, 72)
    return network, engine.head, engine.read(Photo(blobs(0)), Box(0, 0, 40, 30))


@pytest.mark.parametrize("name", ATTRIBUTIONS)
def test_each_rival_gives_a_map_for_each_concept(small, name):
    network, head, reading = small
    label = int(reading.match.logits.argmax())
    absent = np.flatnonzero(reading.match.contributions[label] == 0).tolist()
    concepts = reading.match.strongest(label, 1) + absent
    maps = attribute_by(name, head, lambda: network)(reading, label, concepts)
    assert maps.shape == (len(concepts), 56, 72) and maps[0].max() > 0 and not maps[1:].any()


def test_vanilla_lrp_leaks_only_through_biases(small):
    biased, head, reading = small
    unbiased, label, errors = copy.deepcopy(biased), int(reading.match.logits.argmax()), []
    for name, values in unbiased.named_parameters():
        values *= not name.endswith("bias")
    for network in (biased, unbiased):
        twin = ConceptModel(network, head, label, reading.grid.counted)
        maps = vanilla_lrp(twin, torch.tensor(reading.image)[None], [0, 1, 2, 3])
        errors.append(abs((maps.sum() / twin(torch.tensor(reading.image)[None]).sum()).item() - 1))
    assert errors[0] > 0.05 and errors[1] < 1e-3


def test_pose_error_by_hand():
    assert pose_error("car", Pose(350, 0), Pose(15, 0)) == pytest.approx(25)
    assert pose_error("car", Pose(40, 10, -5), Pose(40, 10, 7)) == pytest.approx(12)
    assert pose_error("diningtable", Pose(10, 0), Pose(200, 0)) == pytest.approx(10)
    assert pose_error("bottle", Pose(0, 20), Pose(123, 5)) == pytest.approx(15)


def test_a_score_is_averaged_over_objects_then_concepts_then_classes():
    mean = _nested_mean([("car", {0: 0.2, 1: 1.0}), ("car", {0: 0.8}), ("bus", {0: 0.1})])
    assert mean(np.array([0, 1, 2])) == pytest.approx(((0.5 + 1) / 2 + 0.1) / 2)
    # A resample may repeat an object, and leave out a class or a concept.
    assert mean(np.array([0, 0, 1])) == pytest.approx((0.4 + 1) / 2)
    assert mean(np.array([1, 2, 2])) == pytest.approx((0.8 + 0.1) / 2)
