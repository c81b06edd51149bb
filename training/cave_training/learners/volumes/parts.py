"""Give each concept and each Gaussian a part, and teach cells to pick a concept of theirs.

Where marks, labels and the mesh name no part, clusters of appearance stand in.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from sklearn.cluster import KMeans
from torch import Tensor, nn
from torch.nn import functional

from cave.arrays import Bools, Floats, Ints
from cave_training.geometry.anatomy import REST, UNKNOWN, Anatomy
from cave_training.learners.volumes.concepts import often_seen
from cave_training.learners.volumes.recipe import VolumesRecipe
from cave_training.learners.volumes.teacher import Teacher
from cave_training.learners.volumes.views import View

PARTS_PER_CONCEPT = 0.7  # for a class whose parts must come from clusters of appearance
PATCHES = 32  # of each view, to find those clusters in
LEAST_AREA = 0.002  # of a class's labelled cells; a smaller part gets no concept
SPREAD = 0.6  # a part's number of concepts goes as its area to this power
BALANCE = 0.3  # the weight of a part's cells goes as its area to minus this power
GUESSED = 0.3  # the weight of the teacher's word on an unlabelled object, where others have labels
LEAST_GAUSSIANS = 3  # for each concept


class Parts(nn.Module):
    """The classes' parts. Tensors are by class first; P is the most parts that a class has."""

    of_gaussians: Tensor  # K
    of_concepts: Tensor  # D
    weights: Tensor  # P: of a cell in the loss
    thorough: Tensor  # P: whether a cell with the label REST cannot be of it
    kinds: Tensor  # P, channels: the centroid of each cluster of appearance
    is_kind: Tensor  # P

    def __init__(self, anatomies: Sequence[Anatomy], recipe: VolumesRecipe, channels: int) -> None:
        super().__init__()
        wanted, count = math.ceil(PARTS_PER_CONCEPT * recipe.concepts), len(anatomies)
        named = np.array([len(anatomy.names) for anatomy in anatomies])[:, None]
        extra = np.array([not (each.complete or each.taught) for each in anatomies])[:, None]
        total = named + extra * np.maximum(wanted - named, 1)
        places, self.recipe = np.arange(total.max()), recipe
        thorough = [np.pad(a.thorough, (0, len(places) - len(a.names))) for a in anatomies]
        for name, values in {
            "of_gaussians": np.zeros((count, recipe.gaussians), int),
            "of_concepts": np.zeros((count, recipe.concepts), int),
            "weights": np.ones((count, len(places)), np.float32),
            "thorough": np.array(thorough),
            "kinds": np.zeros((count, len(places), channels), np.float32),
            "is_kind": (places >= named) & (places < total),
        }.items():
            self.register_buffer(name, torch.from_numpy(values))
        taught = any(anatomy.taught for anatomy in anatomies)
        self.teacher = Teacher(anatomies, len(places), channels) if taught else None

    @property
    def fixed(self) -> Bools:
        """The concepts (classes, D) that are their part's only one, or are named by marks."""
        parts = self.of_concepts
        alone = (parts[:, :, None] == parts[:, None]).sum(dim=2) == 1
        return (alone | self.teacher.taught[:, None] if self.teacher else alone).cpu().numpy()

    def find_kinds(self, batches: Iterable[tuple[View, Tensor]]) -> None:
        """Cluster the unlabelled parts of views, by their patches (B, channels, rows, columns)."""
        found = defaultdict(list)
        for batch, patches in batches:
            free = (batch.parts == REST) & (batch.sureness > 0) & _solid(batch)
            _, _, rows, columns = patches.shape
            free = functional.adaptive_avg_pool2d(free.float(), (rows, columns)) > 0.5
            for label, own, mask in zip(batch.label.tolist(), patches, free, strict=True):
                step = max(1, int(mask.sum()) // PATCHES)
                found[label].append(own[:, mask].T[::step].float().cpu().numpy())
        for label, is_kind in enumerate(self.is_kind):
            cells, count = np.concatenate(found[label] or [np.empty(0)]), int(is_kind.sum())
            if 0 < count <= len(cells):
                centres = KMeans(count, n_init=2, random_state=self.recipe.seed).fit(cells)
                self.kinds[label, is_kind] = torch.tensor(centres.cluster_centers_).to(self.kinds)

    def place(self, batches: Iterable[tuple[View, Tensor]], visibility: Floats) -> None:
        """Share out the concepts by area, and give each Gaussian the part that it falls nearest."""
        recipe, (classes, count) = self.recipe, self.weights.shape
        areas = self.weights.new_zeros(classes, count)
        nearness = self.weights.new_zeros(classes, recipe.gaussians, count)
        for batch, patches in batches:
            labels, sureness = self.labels(batch, patches)
            cells = functional.one_hot(labels.clamp(min=0), count).flatten(1, 2)
            cells = cells * (sureness * (labels >= 0)).flatten(1)[..., None]
            stride = recipe.framing.height / labels.shape[1]
            lines = (torch.arange(side, device=cells.device) + 0.5 for side in labels.shape[1:])
            centres = torch.cartesian_prod(*lines).flip(1) * stride
            gaps = (
                torch.cdist(batch.points, centres[None]) / batch.radius.clamp(min=1)[:, None, None]
            )
            near = batch.facing[..., None] / (1 + (2 * gaps) ** 4)
            areas.index_add_(0, batch.label, cells.sum(dim=1))
            nearness.index_add_(0, batch.label, near.float() @ cells)
        for label, seen in enumerate(visibility):
            shares = (areas[label] / areas[label].sum().clamp(min=1)).cpu().numpy()
            quotas = share_out(shares, recipe.concepts)
            kept = often_seen(seen, recipe.min_visibility, recipe.concepts)
            parts = nearest_parts(nearness[label].cpu().numpy(), quotas, kept)
            weights = (quotas > 0) * np.maximum(shares, LEAST_AREA) ** -BALANCE
            self.of_concepts[label] = torch.from_numpy(np.repeat(np.arange(count), quotas))
            self.of_gaussians[label] = torch.from_numpy(parts)
            self.weights[label] = torch.from_numpy(weights / max(weights @ shares, 1e-6))

    def labels(self, batch: View, patches: Tensor) -> tuple[Tensor, Tensor]:
        """Return the views' labels (B, h, w) with the clusters filled in, and how sure each is."""
        labels, sureness, is_kind = batch.parts.long(), batch.sureness, self.is_kind[batch.label]
        if is_kind.any():
            centroids = self.kinds[batch.label]
            scores = torch.einsum("bpc,bchw->bphw", centroids, patches.float())
            scores -= (centroids.square().sum(dim=2) / 2 + 1e9 * ~is_kind)[..., None, None]
            nearest = functional.interpolate(scores, labels.shape[1:], mode="bilinear").argmax(
                dim=1
            )
            free = (labels == REST) & is_kind.any(dim=1)[:, None, None]
            labels = torch.where(free, torch.where(_solid(batch), nearest, UNKNOWN), labels)
        if self.teacher:
            taught = self.teacher.taught[batch.label, None, None]
            found, sure = self.teacher.labels(batch, patches, self.thorough[batch.label])
            labels, sureness = found.where(taught, labels), sure.where(taught, sureness)
        return labels, sureness.float() * (labels != UNKNOWN)

    def trust(self, batch: View) -> Tensor:
        """Return how much each view's labels count, as (B,)."""
        guessed = ~batch.labelled & self.thorough[batch.label].any(dim=1)
        taught = self.teacher.taught[batch.label] if self.teacher else False
        return torch.where(guessed & taught, GUESSED, 1)

    def may_be(self, classes: Tensor, labels: Tensor, parts: Tensor) -> Tensor:
        """Tell whether `labels` (B, …) allow `parts`, which broadcast with them."""
        thorough = self.thorough[classes].gather(1, parts.flatten(1)).view_as(parts)
        return (labels == parts) | (labels == UNKNOWN) | ((labels == REST) & ~thorough)

    def loss(self, logits: Tensor, classes: Tensor, labels: Tensor, sureness: Tensor) -> Tensor:
        """Return the part loss, from each cell's `logits` (B, n, D) for its class's concepts."""
        allowed = self.may_be(classes, labels[..., None], self.of_concepts[classes, None])
        weights = torch.where(labels >= 0, self.weights[classes].gather(1, labels.clamp(min=0)), 1)
        weights = weights * sureness * allowed.any(dim=2)
        losses = -logits.log_softmax(dim=2).masked_fill(~allowed, -1e4).logsumexp(dim=2)
        return (losses * weights).sum() / weights.sum().clamp(min=1)


def share_out(areas: Floats, concepts: int) -> Ints:
    """Return each part's number of concepts: one each, from the largest, and the rest by area."""
    quotas = np.zeros(len(areas), int)
    largest = np.argsort(-areas, kind="stable")[:concepts]
    quotas[largest[(areas[largest] >= LEAST_AREA) | (largest == largest[0])]] = 1
    while quotas.sum() < concepts:
        quotas[np.where(quotas, areas**SPREAD / (quotas + 0.5), -1).argmax()] += 1
    return quotas


def nearest_parts(nearness: Floats, quotas: Ints, kept: Bools) -> Ints:
    """Return each Gaussian's part. A small part leads nowhere, so takes those that suit it best."""
    shares = (nearness + 1e-9) / (nearness + 1e-9).sum(axis=1, keepdims=True)
    parts = np.where(quotas > 0, shares, -1).argmax(axis=1)
    slots = np.repeat(
        np.arange(len(quotas)), quotas * min(LEAST_GAUSSIANS, kept.sum() // quotas.sum())
    )
    rows, columns = linear_sum_assignment(np.log(shares[kept][:, slots]), maximize=True)
    parts[np.flatnonzero(kept)[rows]] = slots[columns]
    return parts


def _solid(batch: View) -> Tensor:
    return ~batch.allowed[..., -1]
