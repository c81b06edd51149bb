"""CRAFT, ICE, MCD and PCX, on the last post-ReLU activations of a bundle matched densely."""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from functools import cache, partial

import numpy as np
import torch
from sklearn.decomposition import NMF, non_negative_factorization
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture
from torch.nn import functional

from cave import Model
from cave.arrays import Bools, Floats
from cave.bundle.network import StoredNetwork
from cave.engine import Reading
from cave.errors import quoted
from cave.photos.box import Box
from cave.photos.decoding import Photo
from cave.photos.grid import Grid
from cave_research.ablations.dictionaries import dense
from cave_research.masking import MaskedCave
from cave_research.posthoc.storage import Tensors
from cave_research.posthoc.subspaces import Subspaces, sparse_subspace_clusters
from cave_training.errors import DataError
from cave_training.features.backbones.registry import rebuilt_network
from cave_training.methods.protocol import Found

CELLS = 100  # drawn from each photo
MOST_CLUSTERED = 1000
PROTOTYPES, PHOTOS_EACH = 8, 5  # PCX's most, and the photos that each one needs
CROPS, CROP_SHARE = 6, 64 / 224  # CRAFT's patches of each photo, and their side


class PostHoc:
    """The base of the methods that find concepts in a CAVE model's activations.

    A subclass says what to collect from a photo, how to fit it, and how to split activations.
    """

    def __init__(self, model: Model) -> None:
        self.model, self.head = model, dense(model.bundle).head
        self.concepts: dict[str, Tensors] = {}
        stored = StoredNetwork.of(model.bundle)
        self._weight, self._bias = stored.read().projection
        twin = cache(partial(rebuilt_network, stored))
        self.classifier = MaskedCave(replace(model.engine, head=self.head), twin)

    def fit(self, name: str, readings: Iterable[Reading], count: int, seed: int) -> None:
        random, label = np.random.default_rng(seed), self.model.classes.index(name)
        samples = np.concatenate([self._collect(reading, label, random) for reading in readings])
        if count > self._most(samples):
            raise DataError(
                f"{quoted(name)} gives {len(samples)} samples of {samples.shape[1]} channels, too "
                f"few for {count} concepts: give more photos, or lower --concepts"
            )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            self.concepts[name] = self._fit(samples, count, random)

    def explain(self, reading: Reading, name: str) -> dict[int, Found]:
        """Return the map and the importance of each concept that the photo shows.

        A concept's importance is what the class loses when its part of each cell is removed.
        """
        label, cells = self.model.classes.index(name), self._cells(reading)
        strengths, parts = self._split(reading, label, self.concepts[name])
        # Every third cell is enough for the importance, and dense matching is slow.
        counted = self._counted(reading)
        some = np.flatnonzero(counted)[::3]
        whole, *without = (
            self._payments(cells[some] - part[some], label)[0].mean()
            for part in (0 * cells, *parts)
        )
        coarse = torch.tensor(strengths.reshape(1, -1, *counted.shape)).float()
        maps = functional.interpolate(coarse, reading.image.shape[1:], mode="bilinear")[0].numpy()
        return {i: Found(m, float(whole - without[i])) for i, m in enumerate(maps) if m.max() > 0}

    def _cells(self, reading: Reading) -> Floats:
        """Return the activations (h × w, C) that the projection reads."""
        assert reading.trail
        hidden = reading.trail.hidden.numpy()[reading.trail.place]
        return hidden.reshape(-1, hidden.shape[-1])

    def _counted(self, reading: Reading) -> Bools:
        """Return which cells (h, w) count, on the grid of the activations.

        That grid may be coarser, since the network may enlarge its features after the projection.
        """
        assert reading.trail
        return Grid(
            reading.frame, reading.image.shape[1] // reading.trail.hidden.shape()[1]
        ).counted

    def _payments(self, cells: Floats, label: int) -> tuple[Floats, Floats]:
        """Return what each cell pays the class under dense matching, and in which direction."""
        features = (cells @ self._weight.T + self._bias).T[:, None]
        match = self.head.match(features, np.ones(features.shape[1:], bool)).of(label)
        return match.paid_to(label)[0] * len(cells), self.head.directions(match.nearest)[0]

    def _collect(self, reading: Reading, label: int, random: np.random.Generator) -> Floats:
        return random.permutation(self._cells(reading))[:CELLS]

    def _most(self, samples: Floats) -> int:
        return int(min(len(samples) - 1, samples.shape[1]))

    def _fit(self, samples: Floats, count: int, random: np.random.Generator) -> Tensors:
        raise NotImplementedError

    def _split(self, reading: Reading, label: int, stored: Tensors) -> tuple[Floats, Floats]:
        """Return each concept's strength in each cell (D, n), and its part of each (D, n, C)."""
        raise NotImplementedError


class Ice(PostHoc):
    """ICE, which finds concepts by NMF of single cells."""

    def _fit(self, samples: Floats, count: int, random: np.random.Generator) -> Tensors:
        nmf = NMF(count, init="nndsvda", random_state=int(random.integers(2**31)))
        return {"directions": nmf.fit(samples).components_}

    def _split(self, reading: Reading, label: int, stored: Tensors) -> tuple[Floats, Floats]:
        directions = stored["directions"]
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            weights = non_negative_factorization(
                self._cells(reading), H=directions, n_components=len(directions), update_H=False
            )[0].T
        return weights, weights[..., None] * directions[:, None]


class Craft(Ice):
    """CRAFT, which finds concepts by NMF of patches, each enlarged to the canvas and pooled."""

    def _collect(self, reading: Reading, label: int, random: np.random.Generator) -> Floats:
        view, pooled = reading.view.resize(reading.frame.placed.size), []
        photo = Photo(view.resize((max(view.width, 64), max(view.height, 64))))
        sides = (np.array(photo.size) * CROP_SHARE).astype(int)
        for x, y in random.integers(0, photo.size - sides + 1, (CROPS, 2)).tolist():
            patch = self.model.engine.read(photo, Box(x, y, x + int(sides[0]), y + int(sides[1])))
            pooled.append(self._cells(patch).mean(axis=0))
        return np.array(pooled)


class Mcd(PostHoc):
    """MCD, which finds concepts as subspaces of single cells."""

    def _fit(self, samples: Floats, count: int, random: np.random.Generator) -> Tensors:
        samples = random.permutation(samples)[:MOST_CLUSTERED]
        clusters = sparse_subspace_clusters(samples, count, int(random.integers(2**31)))
        spaces = Subspaces.of([samples[clusters == index] for index in np.unique(clusters)])
        return {"basis": spaces.basis, "owners": spaces.owners}

    def _split(self, reading: Reading, label: int, stored: Tensors) -> tuple[Floats, Floats]:
        cells = self._cells(reading)
        parts = Subspaces(stored["basis"], stored["owners"]).parts(cells)[:-1].astype(np.float32)
        return np.linalg.norm(parts, axis=2) / (np.linalg.norm(cells, axis=1) + 1e-12), parts


class Pcx(PostHoc):
    """PCX, whose concepts are the channels that matter most to a prototype.

    A prototype is a typical way in which the relevance is shared out among the channels.
    """

    def _collect(self, reading: Reading, label: int, random: np.random.Generator) -> Floats:
        total = self._relevance(reading, label).sum(axis=0, keepdims=True)
        return total / max(total.sum(), 1e-12)

    def _most(self, samples: Floats) -> int:
        return int(samples.shape[1]) if len(samples) > 1 else 0

    def _fit(self, samples: Floats, count: int, random: np.random.Generator) -> Tensors:
        size = int(np.clip(len(samples) // PHOTOS_EACH, 1, PROTOTYPES))
        seed = int(random.integers(2**31))
        mixture = GaussianMixture(size, covariance_type="diag", random_state=seed)
        prototypes = mixture.fit(samples.astype(float)).means_
        return {"channels": np.argsort(-prototypes.max(axis=0), kind="stable")[:count]}

    def _split(self, reading: Reading, label: int, stored: Tensors) -> tuple[Floats, Floats]:
        cells, channels = self._cells(reading), stored["channels"]
        only = np.eye(cells.shape[1], dtype=np.float32)[channels, None]
        return self._relevance(reading, label).T[channels], only * cells

    def _relevance(self, reading: Reading, label: int) -> Floats:
        """Split each cell's payment over its channels by the z⁺ rule, and return (n, C)."""
        cells = self._cells(reading)
        payments, winners = self._payments(cells, label)
        products = cells * (winners @ self._weight).clip(min=0)
        counted = self._counted(reading).ravel()
        paid = payments * counted / counted.sum()
        return products * (paid / (products.sum(axis=1) + 1e-12))[:, None]


POST_HOC: dict[str, type[PostHoc]] = {"craft": Craft, "ice": Ice, "mcd": Mcd, "pcx": Pcx}
