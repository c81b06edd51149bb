"""The families of backbone: make a network by its backbone's name, or rebuild a bundle's."""

import json
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from cave.arrays import unit
from cave.bundle.backbone import HubWeights, download, sha256
from cave.bundle.network import StoredNetwork
from cave.errors import BundleError, OptionError, quoted
from cave.extractor.runtime import Extractor
from cave.families import family_name
from cave.photos.framing import Framing
from cave_training.errors import RecipeError
from cave_training.features.backbones.base import PREFIX, Config, State, TorchNetwork
from cave_training.features.devices import best_device

FILE, CONFIG = "model.safetensors", "config.json"
# The keys are the names in `cave.families`. A family is imported only on use, since that is slow.
FAMILIES = {
    "dinov2": "cave_training.features.backbones.dinov2:Dinov2Network",
    "dinov2_with_registers": "cave_training.features.backbones.dinov2:RegistersNetwork",
    "resnet": "cave_training.features.backbones.resnet:ResNetNetwork",
}
SERVED = (
    "CAVE serves DINOv2 without SwiGLU, such as facebook/dinov2-small, and ResNets with "
    "torchvision's keys, such as timm/resnet50.a1_in1k"
)


def new_network(backbone: str, decoder: str = "quick", dropout: float = 0) -> TorchNetwork:
    """Return a network with the pretrained backbone, and a decoder that has yet to learn."""
    path = _fetch(backbone, FILE)
    try:
        family, config = _recognise(backbone, state := load_file(path))
        network: TorchNetwork = resolve_name(family).pretrained(state, config, decoder, dropout)
    except (OSError, RuntimeError, SafetensorError, ValueError) as error:
        raise _refusal(backbone, quoted(error, 200)) from None
    if not Path(backbone).is_dir():
        network.hub = HubWeights(
            repository=backbone.partition("@")[0],
            file=FILE,
            sha256=sha256(path),
            prefix=PREFIX,
            revision=hub_revision(backbone),
        )
    return network


def servable(backbone: str, framing: Framing) -> Framing:
    """Return a framing that suits the backbone, or refuse a backbone that cannot be served."""
    network = new_network(backbone).eval()
    framing = network.suited(framing)
    if not network.exported:
        image = np.random.default_rng(0).standard_normal((3, framing.height, framing.width))
        with torch.no_grad():
            wanted = network(torch.tensor(image[None]).float())[0].numpy()
        try:
            stored = network.stored(framing.height, framing.width, frozen=True, half=False)
            served = Extractor(stored.read, "cpu")(image)
        except BundleError as error:
            raise _refusal(backbone, str(error)) from None
        if not np.allclose(unit(served, axis=0), unit(wanted, axis=0), atol=1e-3):
            raise _refusal(backbone, "the served graph gives other features than it does")
    return framing


def can_rebuild(architecture: Config) -> bool:
    return "decoder" in architecture


def rebuilt_network(stored: StoredNetwork) -> TorchNetwork:
    """Rebuild the served network in torch, for methods that need its gradients or its layers."""
    if not can_rebuild(architecture := stored.architecture):
        raise OptionError("this needs the network in torch, and the bundle does not describe it")
    state = {name: torch.tensor(values).float() for name, values in stored.weights().items()}
    network = resolve_name(FAMILIES[family_name(architecture)]).rebuilt(state, architecture)
    return network.requires_grad_(False).eval().to(best_device())


def local_files(backbone: str) -> list[Path]:
    return [path for file in (FILE, CONFIG) if (path := Path(backbone) / file).is_file()]


def hub_revision(backbone: str) -> str:
    """Return the commit of the backbone's weights, which names their folder in the hub's cache."""
    return _fetch(backbone, FILE).parent.name


def _recognise(backbone: str, state: State) -> tuple[str, Config]:
    if "layer1.0.conv1.weight" in state:  # torchvision's weights come without a configuration
        return FAMILIES["resnet"], {}
    config = json.loads(_fetch(backbone, CONFIG).read_bytes())
    if (kind := config.get("model_type") or config.get("architecture")) not in FAMILIES:
        raise _refusal(backbone, f"it is of the type {quoted(kind)}")
    return FAMILIES[kind], config


def _fetch(backbone: str, file: str) -> Path:
    """Return the path of a backbone's file, from a folder or the hub's NAME or NAME@REVISION."""
    if Path(backbone).is_dir():
        return Path(backbone) / file
    repository, _, revision = backbone.partition("@")
    return download(repository, file, revision or None)


def _refusal(backbone: str, cause: str) -> RecipeError:
    return RecipeError(f"the backbone {backbone} cannot be served ({cause}). {SERVED}")
