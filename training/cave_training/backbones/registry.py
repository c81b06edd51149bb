"""Choose a network by its backbone's name, or rebuild a bundle's."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from cave.arrays import unit
from cave.bundle.backbone import HubWeights, download, sha256
from cave.bundle.network import StoredNetwork, is_transformer
from cave.errors import BundleError, OptionError, quoted
from cave.extractor.runtime import Extractor
from cave.extractor.transformer import FAMILY, RAISED
from cave_training.backbones.base import PREFIX, TorchNetwork
from cave_training.backbones.devices import best_device
from cave_training.backbones.resnet import ResNetNetwork
from cave_training.errors import RecipeError
from cave_training.recipes import Recipe

FILE, CONFIG = "model.safetensors", "config.json"
SERVED = (
    "CAVE serves DINOv2 without registers or SwiGLU, such as facebook/dinov2-small, and ResNets "
    "with torchvision's keys, such as timm/resnet50.a1_in1k"
)


def new_network(recipe: Recipe) -> TorchNetwork:
    """With the pretrained backbone, and a decoder that has yet to learn."""
    path = _fetch(recipe.backbone, FILE)
    network: TorchNetwork
    try:
        state = load_file(path)
        if "layer1.0.conv1.weight" in state:
            network = ResNetNetwork(state, recipe.decoder, recipe.dropout)
        else:
            network = _transformer(state, recipe)
    except (OSError, RuntimeError, SafetensorError, ValueError) as error:
        raise _refusal(recipe, quoted(error, 200)) from None
    network.checksum = sha256(path)
    if not Path(recipe.backbone).is_dir():
        network.hub = HubWeights(
            repository=recipe.backbone.partition("@")[0],
            file=FILE,
            sha256=network.checksum,
            prefix=PREFIX,
            revision=path.parent.name,  # the hub's cache keeps a folder for each commit
        )
    return network


def servable(recipe: Recipe) -> Recipe:
    """The recipe with a canvas that suits its backbone, unless the service could not run that."""
    network = new_network(recipe).eval()
    framing = network.suited(recipe.framing)
    if not isinstance(network, ResNetNetwork):  # a ResNet's graph is exported from torch itself
        image = np.random.default_rng(0).standard_normal((3, framing.height, framing.width))
        with torch.no_grad():
            wanted = network(torch.tensor(image[None]).float())[0].numpy()
        try:
            stored = network.stored(framing.height, framing.width, frozen=True, half=False)
            served = Extractor(stored.read, "cpu")(image)
        except BundleError as error:
            raise _refusal(recipe, str(error)) from None
        if not np.allclose(unit(served, axis=0), unit(wanted, axis=0), atol=1e-3):
            raise _refusal(recipe, "the served graph gives other features than it does")
    return recipe.model_copy(update={"framing": framing})


def can_rebuild(architecture: Mapping[str, Any]) -> bool:
    return "decoder" in architecture


def rebuilt_network(stored: StoredNetwork) -> TorchNetwork:
    """The served network in torch, for methods that need its gradients or its layers."""
    if not can_rebuild(stored.architecture):
        raise OptionError("this needs the network in torch, and the bundle does not describe it")
    state = {name: torch.tensor(values).float() for name, values in stored.weights().items()}
    network: TorchNetwork
    if is_transformer(stored.architecture):
        from cave_training.backbones.dinov2 import Dinov2Network

        network = Dinov2Network.rebuilt(state, stored.architecture)
    else:
        network = ResNetNetwork.rebuilt(state, stored.architecture["decoder"])
    return network.requires_grad_(False).eval().to(best_device())


def _transformer(state: Mapping[str, torch.Tensor], recipe: Recipe) -> TorchNetwork:
    config = json.loads(_fetch(recipe.backbone, CONFIG).read_bytes())
    if (kind := config.get("model_type") or config.get("architecture")) != FAMILY:
        raise _refusal(recipe, f"it is of the type {quoted(kind)}")
    if "embeddings.cls_token" not in state:
        raise _refusal(recipe, "its weights are not those of a plain Dinov2Model")
    if config.get("patch_size", 14) % RAISED:
        raise _refusal(recipe, "its patches have an odd number of pixels along a side")
    from cave_training.backbones.dinov2 import Dinov2Network  # transformers is slow to import

    return Dinov2Network(state, config, recipe.decoder, recipe.dropout)


def _fetch(backbone: str, file: str) -> Path:
    """From a folder, or from the hub's NAME or NAME@REVISION."""
    if Path(backbone).is_dir():
        return Path(backbone) / file
    repository, _, revision = backbone.partition("@")
    return download(repository, file, revision or None)


def _refusal(recipe: Recipe, cause: str) -> RecipeError:
    return RecipeError(f"the backbone {recipe.backbone} cannot be served ({cause}). {SERVED}")
