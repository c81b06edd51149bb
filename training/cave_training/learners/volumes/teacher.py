"""Spread a few marks to every view, by what the backbone sees at them.

A mesh fits a sailing boat or a laid table badly. So for a class with marks, a linear classifier of
patches says which part a cell shows, and whether it shows the object at all.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from cave_training.geometry.anatomy import NOTHING, REST, UNKNOWN, Anatomy
from cave_training.learners.volumes.losses import sample_cells
from cave_training.learners.volumes.views import View, only_background

CELLS = 3  # for each label in a view
BALANCE = 0.85  # they weigh as the label's area to this power
MARKS = 0.5  # of the weight that the object's cells have in all
OUTSIDE = 0.4  # the weight of cells around the object, and as much again for other photos'
MESH = 0.25  # a cell's weight is cut to this if only the mesh labels it, as that misses occluders
MOST_OUTLIERS = 4000
DECAY, STEPS = 2e-3, 50
TRUST = 5  # what a sure label adds to its part's logit
CLEAR = 0.7  # the probability at which a cell is taught as the object, or as background


class Examples(NamedTuple):
    patches: Tensor  # n, channels
    labels: Tensor  # n: a part, REST or NOTHING
    weights: Tensor  # n
    trust: Tensor  # n: it scales the weights once they have been shared out


class Teacher(nn.Module):
    """A classifier of patches for each class (the first axis). Output P, the last, is no part."""

    taught: Tensor  # whether the class has marks
    weight: Tensor  # P + 1, channels
    bias: Tensor  # P + 1

    def __init__(self, anatomies: Sequence[Anatomy], parts: int, channels: int) -> None:
        super().__init__()
        self.register_buffer("taught", torch.tensor([each.taught for each in anatomies]))
        self.register_buffer("weight", torch.zeros(len(anatomies), parts + 1, channels))
        self.register_buffer("bias", torch.zeros(len(anatomies), parts + 1))

    def fit(self, batches: Iterable[tuple[View, Tensor]], thorough: Tensor) -> None:
        """Fit each marked class to views and their patches. Mesh and part labels fill in gaps."""
        marked, labelled, around = (defaultdict[int, list[Examples]](list) for _ in range(3))
        for batch, patches in batches:
            empty = only_background(batch.allowed)
            outside = torch.where(empty, NOTHING, UNKNOWN)
            marks = torch.where(batch.marks == REST, UNKNOWN, batch.marks)
            for n, label in enumerate(batch.label.tolist()):
                shown, ones = (batch.marks[n] != UNKNOWN).any(), torch.ones_like(empty[n])
                around[label if shown else -1].append(_some(patches[n], outside[n], ones))
                if shown:
                    marked[label].append(_some(patches[n], marks[n], ones))
                    found = _some(patches[n], batch.parts[n], batch.sureness[n])
                    drawn = (found.labels == REST) | thorough[label, found.labels.clamp(min=0)]
                    trust = torch.where(drawn & batch.labelled[n], 1, MESH)
                    labelled[label].append(found._replace(trust=trust))
        every = [found for own in around.values() for found in own]
        outliers = every[:: 1 + CELLS * len(every) // MOST_OUTLIERS]
        for label in marked:
            sources = marked[label], labelled[label], around[label], outliers
            shares = MARKS, 1 - MARKS, OUTSIDE, OUTSIDE
            examples = Examples(*map(torch.cat, zip(*map(_joined, sources, shares), strict=True)))
            self.weight[label], self.bias[label] = _regression(examples, thorough[label])

    def labels(self, batch: View, patches: Tensor, thorough: Tensor) -> tuple[Tensor, Tensor]:
        """Return each cell's part or NOTHING (B, h, w), and how surely it is on or off the object.

        A view's own labels weigh in. A `thorough` part (B, P) is only where its labels say.
        """
        scores = torch.einsum("bpc,bchw->bphw", self.weight[batch.label], patches.float())
        scores = functional.interpolate(scores, batch.parts.shape[1:], mode="bilinear")
        scores = scores.permute(0, 2, 3, 1) + self.bias[batch.label, None, None]
        said = batch.parts[..., None] == torch.arange(thorough.shape[1], device=scores.device)
        barred = (thorough & batch.labelled[:, None])[:, None, None] & ~said
        scores[..., :-1] += TRUST * batch.sureness[..., None].float() ** 2 * said - 1e4 * barred
        nothing = scores.softmax(dim=3)[..., -1]
        labels = torch.where(nothing > 0.5, NOTHING, scores[..., :-1].argmax(dim=3))
        own = batch.marks != UNKNOWN
        return torch.where(own, labels, UNKNOWN), torch.maximum(nothing, 1 - nothing) * own


def allowed_owners(batch: View, labels: Tensor, sureness: Tensor) -> Tensor:
    """Return `batch.allowed`, with the teacher's outline of the object in place of the volume's."""
    own, clear, off = batch.marks != UNKNOWN, sureness > CLEAR, labels == NOTHING
    its_class = functional.one_hot(batch.label, batch.allowed.shape[3]).bool()[:, None, None]
    allowed = batch.allowed & ~(its_class & (own & clear & off)[..., None])
    allowed[..., -1] = torch.where(own, off | ~clear, allowed[..., -1])
    return allowed


def _some(patches: Tensor, labels: Tensor, sureness: Tensor) -> Examples:
    """Sample a few cells of each of the `labels` (h, w), so that a small part is not missed."""
    places = ((labels != UNKNOWN) & (sureness > 0)).nonzero()
    places = places[torch.randperm(len(places))]
    own = labels[*places.T].long()
    same = own[:, None] == own.unique()
    kept, areas = (same.cumsum(dim=0) <= CELLS)[same], same.sum(dim=0).expand_as(same)[same]
    weights = sureness[*places.T].float() * areas**BALANCE / areas.clamp(max=CELLS)
    points = places[kept].flip(1)[None] + 0.5
    found = sample_cells(patches[None].float(), points, (labels.shape[1], labels.shape[0]))
    return Examples(found[0].half(), own[kept], weights[kept], torch.ones_like(weights[kept]))


def _joined(examples: Sequence[Examples], weight: float) -> Examples:
    every = Examples(*map(torch.cat, zip(*examples, strict=True)))
    return every._replace(weights=every.weights * weight / every.weights.sum().clamp(min=1e-9))


@torch.enable_grad()
def _regression(examples: Examples, thorough: Tensor) -> tuple[Tensor, Tensor]:
    """Fit a logistic regression, in which the label REST allows any output but `thorough` ones."""
    patches, labels = examples.patches.float(), examples.labels[:, None]
    weights = examples.weights * examples.trust
    outputs = functional.pad(torch.arange(len(thorough)), (0, 1), value=NOTHING).to(labels)
    seen = (labels == outputs).any(dim=0) | (outputs == NOTHING)
    allowed = (labels == outputs) | ((labels == REST) & ~functional.pad(thorough, (0, 1)))
    mean, scale = patches.mean(dim=0), patches.var(dim=0).mean().sqrt().clamp(min=1e-6)
    patches = (patches - mean) / scale
    weight = patches.new_zeros(len(outputs), patches.shape[1], requires_grad=True)
    bias = torch.where(seen, 0.0, -100.0).requires_grad_()
    optimiser = torch.optim.LBFGS([weight, bias], max_iter=STEPS, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        log_chances = torch.addmm(bias, patches, weight.T).log_softmax(dim=1)
        total = DECAY * weight.square().sum()
        total = total - weights @ log_chances.masked_fill(~allowed, -1e4).logsumexp(dim=1)
        total.backward()
        return total

    optimiser.step(loss)
    return weight.detach() / scale, (bias - weight @ mean / scale).detach()
