"""Engines on any torch network, with concepts taken from its own cells."""

import json

import numpy as np
import torch
from safetensors.numpy import load_file
from torchvision.models.resnet import BasicBlock

from cave.arrays import unit
from cave.bundle.backbone import download
from cave.bundle.network import StoredNetwork
from cave.bundle.writing import tensor_file
from cave.extractor.network import network_input
from cave.head.matching import MatchingHead
from cave.photos.framing import Framing
from cave_training.features.backbones import resnet
from cave_training.features.backbones.registry import new_network
from cave_training.features.backbones.resnet import export
from tests.support.photos import blobs


def tiny_resnet():
    torch.manual_seed(0)
    state = resnet.Backbone(BasicBlock, [1, 1, 1, 1]).state_dict()
    return resnet.ResNetNetwork(state, "quick").eval()


def stored_network(network, height, width):
    if hasattr(network, "stored"):
        return network.stored(height, width, frozen=False, half=False)
    graph, weights = export(network, height, width)
    files = {"network.onnx": graph, "weights.safetensors": tensor_file(weights)}
    return StoredNetwork({}, None, files)


def head_from_cells(network, size, classes, counts):
    """`counts` has each class's number of concepts, and then the background's."""
    with torch.no_grad():
        cells = network(torch.tensor(network_input(blobs(0, size)))[None])[0].flatten(1).T.numpy()
    vectors = unit(np.random.default_rng(0).permutation(cells)[: sum(counts)])
    *concepts, background = np.split(vectors, np.cumsum(counts)[:-1])
    return MatchingHead.of(classes, concepts, background)


def engine_on(network, height, width, **settings):
    framing = Framing(
        height=height, width=width, fill=1, max_stretch=9, padding=(0, 0, 0), counted="box"
    )
    head = head_from_cells(network, (width, height), ["a", "b"], [4, 4, 1])
    return stored_network(network, height, width).start(framing, head, **settings)


def write_tiny_dinov2(folder, width=32, depth=4, **settings):
    """A backbone's folder, as the hub has them. No bias, gain or scale is left at its default."""
    from transformers import Dinov2Model, Dinov2WithRegistersModel

    torch.manual_seed(0)
    sizes = {"hidden_size": width, "num_hidden_layers": depth, "num_attention_heads": 2}
    kind = Dinov2WithRegistersModel if "num_register_tokens" in settings else Dinov2Model
    model = kind(
        kind.config_class(**{"mlp_ratio": 2, "image_size": 70, "patch_size": 14} | sizes | settings)
    )
    for name, values in model.named_parameters():
        if name.endswith("weight") and values.ndim > 1:
            values.data.normal_(0, values[0].numel() ** -0.5)
        elif "lambda" in name:
            values.data.uniform_(-0.2, 0.6)
        else:
            values.data.normal_(float(name.endswith("weight")), 0.1)
    model.save_pretrained(folder)
    return folder


def tiny_dinov2(folder, decoder="quick"):
    torch.manual_seed(0)
    return new_network(str(folder), decoder).eval()


def write_shallow_dinov2(folder, depth=4):
    """The first blocks of the real one, for a test that must learn something."""
    name = "facebook/dinov2-small"
    config = json.loads(download(name, "config.json").read_bytes())
    weights = {
        key: values
        for key, values in load_file(download(name, "model.safetensors")).items()
        if not key.startswith("encoder.layer.") or int(key.split(".")[2]) < depth
    }
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config | {"num_hidden_layers": depth}))
    (folder / "model.safetensors").write_bytes(tensor_file(weights))
    return folder
