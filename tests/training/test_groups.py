"""Near-duplicates are grouped when the data is read, and no split or fold parts a group."""

import shutil

import numpy as np
import pytest
from PIL import Image, ImageEnhance

from cave_training.data import duplicates
from cave_training.data.dataset import HELD_OUT, TRAIN, VAL
from cave_training.data.reader import read_dataset
from cave_training.data.source import Source
from cave_training.learners.registry import load_recipe
from tests.support.photos import blobs, motorbike
from tests.support.training import learner_for


def lay_out(root, name, seeds):
    (root / name).mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        blobs(seed).save(root / name / f"{seed}.png")
    return root / name


def sets_in(dataset):
    """The names of the photos in each group of more than one."""
    found = {}
    for photo in dataset.photos:
        found.setdefault(photo.group, []).append(photo.path.stem)
    return sorted(sorted(names) for names in found.values() if len(names) > 1)


def test_copies_of_a_real_photo_are_one_group_however_they_were_saved(tmp_path):
    folder, photo = lay_out(tmp_path, "a", range(20)), motorbike()
    copies = {
        "brighter.png": ImageEnhance.Brightness(photo).enhance(1.3),
        "mirrored.png": photo.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
        "original.png": photo,
        "shifted.png": photo.crop((8, 6, 741, 500)),
        "turned.png": photo.transpose(Image.Transpose.ROTATE_90),
    }
    for name, copy in copies.items():
        copy.save(folder / name)
    photo.resize((200, 135)).save(lay_out(tmp_path, "b", range(20, 30)) / "small.jpg", quality=60)
    wanted = sorted(["small", *(name.removesuffix(".png") for name in copies)])
    assert sets_in(read_dataset(tmp_path)) == [wanted]


def test_roboflows_copies_and_the_users_groups_are_joined(tmp_path):
    folder = lay_out(tmp_path, "a", range(8))
    for seed, name in enumerate(["p.rf.1", "p.rf.2", "leaf1-a", "leaf1-b", "leaf2-a"], 100):
        blobs(seed).save(folder / f"{name}.png")
    found = sets_in(read_dataset(Source(tmp_path, group=r"^leaf\d")))
    assert found == [["leaf1-a", "leaf1-b"], ["p.rf.1", "p.rf.2"]]


@pytest.mark.parametrize("recipe", ["dino", "quick"])
def test_the_splits_of_a_learner_with_volumes_keep_copies_together(tmp_path, recipe):
    for name, seeds in ("a", range(20)), ("b", range(20, 40)):
        folder = lay_out(tmp_path, name, seeds)
        for seed in seeds:
            blobs(seed).save(folder / f"{seed}.jpg")
    learner = learner_for(load_recipe(recipe, ["poses=none"]), tmp_path)
    splits = {}
    for photo in learner.prepare(Source(tmp_path)).dataset.photos:
        splits.setdefault(photo.path.stem, set()).add(photo.split)
    assert {frozenset(own) for own in splits.values()} == {
        frozenset([split]) for split in (TRAIN, HELD_OUT, VAL)
    }


def test_a_val_photo_is_never_taken_along_to_calibrate(tmp_path):
    lay_out(tmp_path / "train", "a", range(4))
    for seed in range(4):
        brighter = blobs(seed).point(lambda level: 0.9 * level + 25)
        brighter.save(lay_out(tmp_path / "val", "a", []) / f"{seed}.jpg")
    dataset = read_dataset(tmp_path).for_training(held_out=0.5, seed=0)
    assert [len(dataset.objects_in(split)) for split in (TRAIN, HELD_OUT, VAL)] == [2, 2, 4]


def test_groups_do_not_depend_on_where_the_files_are(tmp_path):
    blobs(3).save(lay_out(tmp_path / "one", "a", range(9)) / "copy.jpg")
    shutil.copytree(tmp_path / "one", tmp_path / "two")
    (tmp_path / "two/a/copy.jpg").rename(tmp_path / "two/a/0-first.jpg")
    one, two = (read_dataset(tmp_path / name).photos for name in ("one", "two"))
    assert {s.sha256: s.group for s in one} == {s.sha256: s.group for s in two}


def test_a_large_set_is_searched_in_blocks_and_still_gives_up_its_copies(monkeypatch):
    random = np.random.default_rng(0)
    originals = random.normal(size=(1500, 16, 16))
    copies = np.rot90(originals[:100] + 0.05 * random.normal(size=(100, 16, 16)), axes=(1, 2))
    monkeypatch.setattr(duplicates, "BLOCK", 200)
    found = duplicates.find_duplicates(np.concatenate([originals, copies]) / 16, ["a"] * 1600)
    assert sorted(pair[:2] for pair in found) == [(n, 1500 + n) for n in range(100)]


def test_shots_of_one_tile_are_grouped_and_bottles_that_only_look_alike_are_not(voc):
    """Each tile was shot about six times, and its shots have near numbers in their names."""
    photos = read_dataset(voc.parent / "tiles/train").photos
    numbers = np.array([int(photo.path.stem.rpartition("_")[2]) for photo in photos])
    groups, folders = np.array([(photo.group, photo.path.parent.name) for photo in photos]).T
    shots = np.triu((abs(numbers[:, None] - numbers) < 130) & (folders[:, None] == folders), 1)
    assert (groups[:, None] == groups)[shots].mean() > 0.8
    assert len({photo.group for photo in read_dataset(voc.parent / "bottles/train").photos}) >= 38
