"""The record of the photos that fitted or calibrated a model, so that none passes for a test."""

from dataclasses import dataclass, replace

import numpy as np
from safetensors.numpy import load

from cave.bundle.manifest import PHOTOS, Files
from cave.bundle.writing import tensor_file
from cave_training.data.dataset import HELD_OUT, TRAIN, VAL, Dataset, PhotoFile

KEPT = 8  # bytes of each photo's SHA-256


@dataclass(frozen=True)
class TrainingPhotos:
    splits: dict[bytes, str]  # by a photo's hash: TRAIN or HELD_OUT

    @classmethod
    def of(cls, dataset: Dataset) -> "TrainingPhotos":
        return cls({_key(s): s.split for s in dataset.photos if s.split in (TRAIN, HELD_OUT)})

    @classmethod
    def of_hashes(cls, splits: dict[str, str]) -> "TrainingPhotos":
        return cls({bytes.fromhex(text)[:KEPT]: split for text, split in splits.items()})

    @classmethod
    def by(cls, bundle: Files, dataset: Dataset | None = None) -> "TrainingPhotos | None":
        """Read a bundle's list of photos. Without one, rebuild it from `dataset` or return None."""
        manifest = bundle.manifest
        if PHOTOS in manifest.files:
            stored = load(bundle.read(PHOTOS))
            return cls({row.tobytes(): split for split, rows in stored.items() for row in rows})
        # A bundle of format 1 lists no photos, but its fingerprint identifies its exact data.
        if not dataset or manifest.data.get("fingerprint") != dataset.fingerprint()[:16]:
            return None
        dataset = dataset.with_photos(lambda photo: replace(photo, group=""))  # It had no groups.
        return cls.of(dataset.for_training(manifest.recipe["held_out"], manifest.recipe["seed"]))

    def __contains__(self, photo: PhotoFile) -> bool:
        return _key(photo) in self.splits

    def __or__(self, other: "TrainingPhotos | None") -> "TrainingPhotos":
        """Merge two records. A photo that was ever fitted stays marked as fitted."""
        later = other.splits if other else {}
        return TrainingPhotos(
            self.splits | {k: s for k, s in later.items() if self.splits.get(k) != TRAIN}
        )

    def restore(self, dataset: Dataset) -> Dataset:
        """Move each recorded photo back to the split that it was in."""
        return dataset.moved(lambda photo: self.splits.get(_key(photo), photo.split))

    def resplit(self, dataset: Dataset, folded: bool = False) -> Dataset:
        """Split the data for this model, so that photos new to it calibrate or measure it.

        Unless its learner is `folded`, training set a `val` split aside from data that had none.
        """
        has_val = any(o.photo.split == VAL and o.photo not in self for o in dataset.objects)
        trained = any(self.splits.get(_key(o.photo)) == TRAIN for o in dataset.objects)
        calibrated = any(self.splits.get(_key(o.photo)) == HELD_OUT for o in dataset.objects)
        if trained and calibrated and not (has_val or folded):
            dataset = dataset.moved(lambda photo: VAL)
        return self.restore(dataset.moved(lambda s: HELD_OUT if s.split == TRAIN else s.split))

    def files(self) -> dict[str, bytes]:
        lists = {
            split: b"".join(sorted(key for key, own in self.splits.items() if own == split))
            for split in (TRAIN, HELD_OUT)
        }
        tensors = {s: np.frombuffer(keys, np.uint8).reshape(-1, KEPT) for s, keys in lists.items()}
        return {PHOTOS: tensor_file(tensors)}


def _key(photo: PhotoFile) -> bytes:
    return bytes.fromhex(photo.sha256)[:KEPT]
