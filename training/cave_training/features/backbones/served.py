"""Read training views with the served graph, which a CPU runs faster than torch's modules."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from skimage import data
from torch import Tensor, nn
from torch.nn import functional

from cave.extractor.network import IMAGE, Precision, network_input
from cave.extractor.transformer import TransformerNetwork, kept
from cave.graph.sessions import Chain, open_session
from cave.progress import say
from cave_training.features.backbones.base import Taps

LEAST_COSINE = 0.97  # to float32's patches; some backbones have outliers that int8 cannot hold

Reader = Callable[[Tensor], Taps]


class ServedBackbone(nn.Module):
    """A backbone without gradients, run by the graph that `served` gives for a height and width."""

    def __init__(
        self, served: Callable[[int, int], TransformerNetwork], precision: Precision
    ) -> None:
        super().__init__()
        self._served, self._precision = served, precision
        self._readers: dict[tuple[int, ...], Reader] = {}

    def forward(self, images: Tensor) -> Taps:
        if (canvas := tuple(images.shape[2:])) not in self._readers:
            self._readers[canvas] = self._checked(self._served(*canvas))
        # Canvases run one at a time, or in int8 each one's scales would depend on the others.
        return tuple(map(torch.cat, zip(*map(self._readers[canvas], images.split(1)), strict=True)))

    def _checked(self, network: TransformerNetwork) -> Reader:
        exact = _reader(network, "fp32")
        if self._precision == "fp32":
            return exact
        read, image = _reader(network, self._precision), _test_image(*network.canvas)
        cosine = functional.cosine_similarity(read(image)[0], exact(image)[0]).mean()
        if cosine >= LEAST_COSINE:
            return read
        say(f"This backbone is read in fp32, since {self._precision} has a cosine of {cosine:.2f}.")
        return exact


def _reader(network: TransformerNetwork, precision: Precision) -> Reader:
    graph = network.backbone(precision)
    names = [kept(depth, "input") for depth in network.architecture.taps]
    session = Chain([open_session(graph, "cpu", torch.get_num_threads())], graph.constants)
    gain, shift = map(torch.tensor, network.final_norm)
    epsilon, first, grid = network.architecture.epsilon, network.first_patch, network.patches

    def read(image: Tensor) -> Taps:
        found = session.run({IMAGE: image.numpy()}, names, keep=())
        tokens = torch.from_numpy(np.stack([found[name] for name in names], axis=1))
        tokens = functional.layer_norm(tokens, gain.shape, gain, shift, epsilon)
        summary = torch.cat([tokens[0, -1], tokens[first:, -1].mean(dim=0)])
        return tokens[first:].flatten(1).T.unflatten(1, grid)[None], summary[None, :, None, None]

    return read


def _test_image(height: int, width: int) -> Tensor:
    """Return a photo that is installed with scikit-image, as a batch of one canvas."""
    with Image.open(Path(data.__file__).with_name("chelsea.png")) as photo:
        return torch.from_numpy(network_input(photo.resize((width, height))))[None]
