"""Photos of more than eight bits, as instruments save them."""

import numpy as np
import pytest
from PIL import Image

from cave.photos.box import Box
from cave.photos.decoding import Photo
from cave.photos.depth import Span, fitted_levels
from cave_training import train
from cave_training.data.reader import read_dataset
from tests.support.photos import blobs, encode


def deep(seed, low, high, dtype="uint16"):
    grey = np.asarray(blobs(seed, (64, 64)).convert("L"), float)
    return (low + (grey - grey.min()) / np.ptp(grey) * (high - low)).astype(dtype)


def seen(values):
    photo = Photo(encode(Image.fromarray(values), "TIFF"))
    return np.asarray(photo.crop(Box(0, 0, 64, 64), (64, 64)).convert("L"), int)


@pytest.mark.parametrize(
    "case", [(50000, 50900, "uint16"), (293, 308, "f"), (-20, -5, "f"), (-900, 400, "int32")]
)
def test_a_narrow_or_negative_range_keeps_its_shapes(case):
    assert np.abs(seen(deep(0, *case)) - deep(0, 0, 255)).mean() < 8


def test_one_hot_pixel_changes_nothing_else():
    hot = (plain := deep(0, 200, 900)).copy()
    hot[5, 5] = 4095
    assert (seen(hot) != seen(plain)).sum() == 1


@pytest.mark.parametrize(
    ("case", "nothing"),
    [
        ((29000, 29400, "uint16"), 0),
        ((29000, 29400, "uint16"), 65535),
        ((1200, 1500, "int32"), -9999),
        ((293, 308, "f"), np.finfo("f").min),
        ((293, 308, "f"), np.nan),
    ],
)
def test_pixels_with_no_data_do_not_flatten_the_others(case, nothing):
    padded = (plain := deep(0, *case)).copy()
    padded[:10] = nothing
    rest = plain[10:].astype(float)
    assert np.abs(seen(padded)[10:] - 255 * (rest - rest.min()) / np.ptp(rest)).mean() < 8


def test_photos_with_rows_of_nan_and_the_same_names_are_read(tmp_path):
    for seed in range(4):
        (folder := tmp_path / "ab"[seed % 2]).mkdir(exist_ok=True)
        values = deep(seed, 290, 300, "f")
        values[:20] = np.nan
        Image.fromarray(values).save(folder / f"{seed // 2}.tif")
    assert [item.label for item in read_dataset(tmp_path).objects] == ["a", "a", "b", "b"]


def test_a_cameras_range_is_kept_and_ranges_far_apart_are_not_joined():
    assert fitted_levels([Span(9, 900, (0, 1023)), Span(20, 3000, (0, 4095))]) == (0, 4095)
    assert fitted_levels([Span(n, n + 10, (n, n + 10)) for n in (0, 5000, 9000)]) is None


@pytest.mark.slow
def test_a_model_reads_every_photo_by_the_range_of_its_training(tmp_path, tiny_backbone):
    for seed in range(12):
        (folder := tmp_path / "data" / ("cool", "warm")[seed % 2]).mkdir(
            parents=True, exist_ok=True
        )
        low = 293 + 10 * (seed % 2)
        Image.fromarray(deep(seed, low, low + 10, "f")).save(folder / f"{seed}.tif")
    changes = {"backbone": tiny_backbone, "framing.size": 56, "epochs": 1, "reading": "whole"}
    model = train(tmp_path / "data", tmp_path / "model", set=changes, work=tmp_path)
    assert model.bundle.manifest.framing.levels == pytest.approx((292, 314), abs=0.3)
    # Each alone would be stretched to the same picture.
    cool, warm = (Image.fromarray(deep(50, low, low + 10, "f")) for low in (293, 303))
    assert np.mean(model.preview(warm)) - np.mean(model.preview(cool)) == pytest.approx(116, abs=4)
    assert [model.classify(photo).target for photo in (cool, warm)] == ["cool", "warm"]
