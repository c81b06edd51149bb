"""Import one of the authors' checkpoints, as if the `volumes` learner had fitted it."""

import argparse
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from cave.arrays import Floats, unit
from cave.errors import quoted
from cave.geometry.volume import NeuralVolume, Volume
from cave.head.matching import MatchingHead
from cave_training.data.source import Source
from cave_training.errors import CheckpointError, DataError
from cave_training.features.backbones.base import CHANNELS, PREFIX, TorchNetwork, under
from cave_training.features.backbones.resnet import ResNetNetwork
from cave_training.geometry.mesh_files import read_mesh
from cave_training.learners.base import Fitted
from cave_training.learners.training_set import TrainingSet
from cave_training.learners.volumes.concepts import extract
from cave_training.learners.volumes.learner import Volumes
from cave_training.learners.volumes.views import ViewSampler

QUEUE = 2560  # rows of background at the end of `memory`
_RENAMED = {
    "net.extractor.0.": "backbone.conv1.",
    "net.extractor.1.": "backbone.bn1.",
    "net.extractor.4.": "backbone.layer1.",
    "net.extractor.5.": "backbone.layer2.",
    "net.extractor1.": "backbone.layer3.",
    "net.extractor2.": "backbone.layer4.",
    "net.upsample0.doubleconv.": "decoder.blocks.0.",
    "net.upsample1.doubleconv.doubleconv.": "decoder.blocks.1.",
    "net.upsample2.doubleconv.doubleconv.": "decoder.blocks.2.",
}


def import_novum(
    checkpoint: Path, source: Source, folder: Path, learner: Volumes
) -> tuple[Fitted, TrainingSet]:
    recipe = learner.recipe
    network, memory = read_checkpoint(checkpoint)
    network.suited(recipe.framing)
    shapes = {path.parent.name: _read_volume(path) for path in sorted(folder.glob("[!.]*/01.off"))}
    if not shapes:
        raise DataError(f"--volumes {folder} must hold <class>/01.off for each class")
    counts = [len(volume.positions) for volume in shapes.values()]
    most = max(counts)
    if len(memory) != len(shapes) * most + QUEUE:
        raise CheckpointError(
            f"{checkpoint} has {len(memory)} rows of memory, but {len(shapes)} volumes of up to "
            f"{most} vertices need {len(shapes) * most + QUEUE}: give the ones it was trained with"
        )
    # A bundle's classes are all of one size, so the smaller repeat a Gaussian that is never seen.
    picks = np.minimum(np.arange(most), np.array(counts)[:, None] - 1)
    gaussians = unit(memory[picks + most * np.arange(len(shapes))[:, None]])
    volumes = {
        name: Volume(volume.positions[pick], volume.normals[pick])
        for (name, volume), pick in zip(shapes.items(), picks, strict=True)
    }
    recipe = learner.recipe = recipe.model_copy(update={"gaussians": most})
    data = learner.on_shapes(source, list(volumes), volumes)
    data.facts["imported_from"] = checkpoint.name
    seen = ViewSampler(data.dataset, list(volumes.values()), recipe, network.stride).visibility()
    learnt = list(map(NeuralVolume, volumes.values(), gaussians, seen * (picks == np.arange(most))))
    head = MatchingHead.of(list(volumes), extract(learnt, recipe), memory[:0])
    stored = network.stored(recipe.framing.height, recipe.framing.width, frozen=False, half=False)
    return Fitted(stored, head, volumes=dict(zip(volumes, learnt, strict=True))), data


def read_checkpoint(path: Path) -> tuple[TorchNetwork, Floats]:
    try:
        with torch.serialization.safe_globals([argparse.Namespace]):
            content = torch.load(path, map_location="cpu", weights_only=True)
        state: dict[str, Tensor] = {}
        for key, value in content["state"].items():
            key = key.removeprefix("module.")
            if key == "out_layer.weight":  # its bias is not used at test time
                state["decoder.projection.weight"] = value[:, :, None, None]
            state |= {
                new + key[len(old) :]: value for old, new in _RENAMED.items() if key.startswith(old)
            }
        network = ResNetNetwork(under(state, PREFIX), "paper")
        network.load_state_dict(state)
        return network, content["memory"].detach().float().reshape(-1, CHANNELS).numpy()
    except OSError as error:
        raise CheckpointError(f"cannot read {path}: {error.strerror}") from None
    except Exception as error:  # torch reports a wrong file in many ways
        raise CheckpointError(
            f"{path} is not a NOVUM checkpoint with `state` and `memory`: {quoted(error, 200)}"
        ) from error


def _read_volume(path: Path) -> Volume:
    """Read a mesh as a volume. Each vertex is a Gaussian, so repeated ones must not be merged."""
    mesh = read_mesh(path)
    outward = mesh.vertices - mesh.vertices.mean(axis=0)
    signs = np.sign((mesh.normals * (mesh.centres - mesh.vertices.mean(axis=0))).sum(axis=1))
    normals = 1e-3 * unit(outward)  # for a vertex that only empty faces touch
    np.add.at(normals, mesh.faces, (mesh.normals * signs[:, None])[:, None])
    return Volume(mesh.vertices, unit(normals))
