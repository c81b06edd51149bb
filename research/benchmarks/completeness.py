"""What HU-MCD's completeness depends on: `python -m benchmarks.completeness DATA`.

The class's weight is ImageNet's for a minivan.
"""

from collections.abc import Callable

import numpy as np
from safetensors.torch import load_file

import cave
from benchmarks.command import Data, Subset, run
from cave.arrays import Floats
from cave.bundle.backbone import download
from cave_research.options import SamOptions
from cave_research.posthoc.classifiers import ResNetClassifier
from cave_research.posthoc.segments import Segmenter
from cave_research.posthoc.subspaces import (
    Subspaces,
    principal_basis,
    sparse_subspace_clusters,
)
from cave_training.data import sampling
from cave_training.data.dataset import TRAIN
from cave_training.data.reader import read_dataset
from cave_training.data.source import Source
from cave_training.features.views import read_object
from cave_training.folders import work_folder

MINIVAN, PHOTOS, MIN_SIZE = 656, (25, 50, 100), 9
WEIGHTS = "timm/resnet50.a1_in1k", "timm/resnet50.tv_in1k"
Rule = Callable[[Floats], Floats]


def by_share(share: float) -> Rule:
    def basis(features: Floats) -> Floats:
        _, values, directions = np.linalg.svd(features - features.mean(axis=0), False)
        return directions[: 1 + np.searchsorted(np.cumsum(values**2) / (values**2).sum(), share)]

    return basis


def by_largest(features: Floats) -> Floats:
    """Fukunaga and Olsen's rule."""
    _, values, directions = np.linalg.svd(features - features.mean(axis=0), False)
    return directions[values**2 > 0.05 * values[0] ** 2]


RULES: dict[str, Rule] = {
    "80% of the variance": lambda features: principal_basis(features, features.shape[1]),
    "80%, without the mean": by_share(0.8),
    "95%, without the mean": by_share(0.95),
    "over 5% of the largest": by_largest,
}


def main(data: Data, subset: Subset = None) -> None:
    """Vary the weights, the number of photos and the rule for a subspace's dimension."""
    if not (objects := read_dataset(Source(data, subset)).objects_in(TRAIN, "car")):
        raise cave.OptionError(f"{data} has no car in its train split")
    engine = cave.load().engine
    segmenter = Segmenter(SamOptions(sam_size=448, sam_points=8), work_folder(None))
    classifiers = {
        name: ResNetClassifier(load_file(download(name, "model.safetensors", None)), [""] * 1000)
        for name in WEIGHTS
    }
    found: dict[str, list[Floats]] = {name: [] for name in WEIGHTS}
    for item in sampling.sample(objects, max(PHOTOS), 0):
        reading = read_object(engine, item, traceable=True)
        segments = segmenter(reading)
        for name, classifier in classifiers.items():
            found[name].append(classifier.features(reading.image, segments, "input"))

    print("| Weights | Photos | Segments | Rule | Dimensions | Completeness |")
    for name, classifier in classifiers.items():
        for count in PHOTOS:
            features = np.concatenate(by_photo := found[name][:count])
            labels = sparse_subspace_clusters(features, round(len(features) / len(by_photo)), 0)
            kept = np.flatnonzero(np.bincount(labels) > MIN_SIZE)
            for words, rule in RULES.items():
                basis = np.concatenate([rule(features[labels == index]) for index in kept])
                spaces = Subspaces(basis, np.zeros(len(basis), int))
                score = f"{spaces.completeness(classifier.weight[MINIVAN]):.2f}"
                row = name, len(by_photo), len(features), words, len(basis), score
                print(f"| {' | '.join(map(str, row))} |", flush=True)


if __name__ == "__main__":
    run(main)
