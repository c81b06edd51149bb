"""The attribution methods of the paper's Table I1. They have the signature that a user's has."""

from typing import Any

import torch
from captum.attr import GuidedBackprop, IntegratedGradients, LayerGradCam, NoiseTunnel, Saliency
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from cave_training.baselines.attribution.torch_model import ConceptModel

STEPS, NOISE, EPSILON = 15, 0.15, 1e-6


class _Epsilon(TorchFunctionMode):
    """The ε-rule is the input times a gradient that linear steps scale by z / (z + ε sign z)."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        z = func(*args, **kwargs or {})
        if func.__name__ not in ("conv2d", "linear", "add", "add_", "interpolate"):
            return z
        factor = (z.abs() / (z.abs() + EPSILON)).detach()
        return z * factor + (z * (1 - factor)).detach()


def vanilla_lrp(model: ConceptModel, image: Tensor, concepts: list[int]) -> Tensor:
    """Eq. C.1 at every linear step, biases included, from the same start as ours (C.2)."""
    with _Epsilon():
        features = model.network(image.requires_grad_())
    directions = model.head.directions(model.match(features)[0].nearest)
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
    """On the network's last activations."""
    method = LayerGradCam(model.fixed_at(image), model.network.last_relu)
    maps = [
        method.attribute(image.requires_grad_(), target=c, relu_attributions=True) for c in concepts
    ]
    return functional.interpolate(torch.cat(maps), image.shape[2:], mode="bilinear")


def integrated_gradients(model: ConceptModel, image: Tensor, concepts: list[int]) -> Tensor:
    """From a canvas of ImageNet's mean colour."""
    method = IntegratedGradients(model.fixed_at(image))
    options = {"n_steps": STEPS, "internal_batch_size": 5}
    return torch.cat([method.attribute(image, target=c, **options) for c in concepts])
