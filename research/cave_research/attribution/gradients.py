"""The attribution methods of the paper's Table I1. They have the signature that a user's has."""

import copy
from typing import Any

import numpy as np
import torch
from captum.attr import GuidedBackprop, IntegratedGradients, LayerGradCam, NoiseTunnel, Saliency
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from cave.arrays import Bools
from cave.errors import OptionError
from cave.head.base import Head
from cave.head.gated import GatedHead, GatedMatch
from cave.head.match import Match
from cave.head.matching import MatchingHead
from cave_training.features.backbones.base import TorchNetwork

STEPS, NOISE, EPSILON = 15, 0.15, 1e-6
DIFFERENTIABLE = MatchingHead, GatedHead  # `ConceptModel` has these heads' payments in torch.


class ConceptModel(nn.Module):
    """A module from canvases (B, 3, H, W) to the contributions (B, D) of one class's concepts.

    The head itself chooses the winners and sets the price. Only the cosines are recomputed.
    """

    def __init__(self, network: TorchNetwork, head: Head, label: int, counted: Bools) -> None:
        super().__init__()
        if not isinstance(head, DIFFERENTIABLE):
            raise OptionError("a model with a normal class can be traced only by nov-lrp")
        self.network, self.head, self.label, self.counted = network, head, label, counted
        self.matches: list[Match] | None = None

    def forward(self, image: Tensor) -> Tensor:
        return self.payments(self.network(image)).sum(dim=(2, 3))

    def payments(self, features: Tensor) -> Tensor:
        """Return what each cell pays each concept, as (B, D, h, w)."""
        matches, vectors = self.matches or self.match(features), self.head.vectors
        cells = functional.normalize(features, dim=1).permute(0, 2, 3, 1)
        concepts = range(len(self.head.rows[self.label]))
        won = np.array([[m.cells(self.label, c) for c in concepts] for m in matches])
        if isinstance(self.head, GatedHead):
            weight, bias = (self.head.weights[name][self.label] for name in ("readout", "bias"))
            scores = (cells @ features.new_tensor(weight) + float(bias)).clamp(max=1)
            gates = np.array([m.gate for m in matches if isinstance(m, GatedMatch)])
            return scores[:, None] * features.new_tensor(won * gates[:, None])
        cosines, rival_cosines = (
            (cells * features.new_tensor(vectors[np.array(rows)])).sum(dim=3)
            for rows in zip(*((m.nearest.best, m.nearest.rival) for m in matches), strict=True)
        )
        prices = self.head.price(cosines, rival_cosines)[:, None]
        gates = np.array([m.nearest.purity for m in matches])[:, None]
        return prices * features.new_tensor(won * gates / self.counted.sum())

    def match(self, features: Tensor) -> list[Match]:
        return [self.head.match(each, self.counted) for each in features.detach().cpu().numpy()]

    def fixed_at(self, image: Tensor) -> "ConceptModel":
        """Return a copy in which every cell keeps the winner that it has for `image`.

        Noise or a faded image would otherwise hand the cells to other concepts, and leave no
        gradient.
        """
        fixed = copy.copy(self)
        with torch.no_grad():
            fixed.matches = self.match(self.network(image))
        return fixed


class _Epsilon(TorchFunctionMode):
    """A torch mode under which the input times its gradient is LRP's ε-rule.

    Each linear step scales the gradient by z / (z + ε sign z).
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        z = func(*args, **kwargs or {})
        if func.__name__ not in ("conv2d", "linear", "add", "add_", "interpolate"):
            return z
        factor = (z.abs() / (z.abs() + EPSILON)).detach()
        return z * factor + (z * (1 - factor)).detach()


def vanilla_lrp(model: ConceptModel, image: Tensor, concepts: list[int]) -> Tensor:
    """Apply Eq. C.1 at every linear step, biases included, from the same start as ours (C.2)."""
    with _Epsilon():
        features = model.network(image.requires_grad_())
    directions = model.head.directions(model.match(features)[0].of(model.label).nearest)
    products = (features * features.new_tensor(directions).permute(2, 0, 1)).sum(dim=1)
    shares = products / products.detach().masked_fill(products == 0, 1)
    starts = (model.payments(features.detach())[0, concepts] * shares).sum(dim=(1, 2))
    gradients = [torch.autograd.grad(start, image, retain_graph=True)[0] for start in starts]
    return torch.cat(gradients) * image


def guided_backprop(model: ConceptModel, image: Tensor, concepts: list[int]) -> Tensor:
    method = GuidedBackprop(model.fixed_at(image))
    return torch.cat([method.attribute(image.requires_grad_(), target=c) for c in concepts])


def smoothgrad(model: ConceptModel, image: Tensor, concepts: list[int]) -> Tensor:
    method = NoiseTunnel(Saliency(model.fixed_at(image)))
    spread = NOISE * float(image.max() - image.min())
    options = {"nt_samples": STEPS, "nt_samples_batch_size": 5, "stdevs": spread}
    return torch.cat(
        [method.attribute(image.requires_grad_(), target=c, **options) for c in concepts]
    )


def grad_cam(model: ConceptModel, image: Tensor, concepts: list[int]) -> Tensor:
    """Compute Grad-CAM on the network's last activations."""
    method = LayerGradCam(model.fixed_at(image), model.network.last_relu)
    maps = [
        method.attribute(image.requires_grad_(), target=c, relu_attributions=True) for c in concepts
    ]
    return functional.interpolate(torch.cat(maps), image.shape[2:], mode="bilinear")


def integrated_gradients(model: ConceptModel, image: Tensor, concepts: list[int]) -> Tensor:
    """Integrate the gradients from a baseline canvas of ImageNet's mean colour."""
    method = IntegratedGradients(model.fixed_at(image))
    options = {"n_steps": STEPS, "internal_batch_size": 5}
    return torch.cat([method.attribute(image, target=c, **options) for c in concepts])
