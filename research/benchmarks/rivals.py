"""The same model in eager torch, and its heatmaps by zennit and by Captum."""

import io
from functools import partial

import torch
from captum.attr import InputXGradient, IntegratedGradients
from PIL import Image
from torch import Tensor
from torch.nn.functional import normalize
from zennit.composites import EpsilonPlusFlat
from zennit.torchvision import ResNetCanonizer

from benchmarks.subjects import HEATMAPS, LABEL, Subject
from cave.arrays import Bools, Floats
from cave.bundle.network import StoredNetwork
from cave.bundle.reading import Bundle
from cave.extractor.network import network_input
from cave.head.base import CellHead
from cave.head.match import Match
from cave.photos.box import Box
from cave.photos.grid import Grid
from cave_training.features.backbones.registry import rebuilt_network

STEPS = 15


class Eager:
    def __init__(self, subject: Subject) -> None:
        self.bundle, self.device = Bundle(subject.bundle), subject.device
        self.label = self.bundle.manifest.classes.index(LABEL)
        self.network = rebuilt_network(StoredNetwork.of(self.bundle)).to(self.device)
        torch.backends.cudnn.allow_tf32 = False  # as in ours

    def frame(self, photo: bytes) -> tuple[Tensor, Bools]:
        picture = Image.open(io.BytesIO(photo)).convert("RGB")
        frame = self.bundle.manifest.framing.frame(picture.size, Box(0, 0, *picture.size))
        image = network_input(frame.canvas(picture.crop(frame.region)))
        return torch.tensor(image, device=self.device)[None], Grid(
            frame, self.network.stride
        ).counted

    def forward(self, image: Tensor) -> Floats:
        with torch.inference_mode():
            return self.network(image)[0].cpu().numpy()

    def match(self, features: Floats, counted: Bools) -> Match:
        assert isinstance(self.bundle.head, CellHead)
        return self.bundle.head.match(features, counted)

    def zennit(self, image: Tensor, counted: Bools) -> Floats:
        """One forward pass, and a backward pass for each concept."""
        image = image.clone().requires_grad_()
        with EpsilonPlusFlat(canonizers=[ResNetCanonizer()]).context(self.network) as network:
            features = network(image.clone())  # the operation counter cannot take a leaf
            starts = self._starts(self.match(features[0].detach().cpu().numpy(), counted))
            maps = [
                torch.autograd.grad(features, image, features.detach() * start, True)[0]
                for start in starts
            ]
        return torch.cat(maps).sum(dim=1).cpu().numpy()

    def input_times_gradient(self, image: Tensor, counted: Bools) -> Floats:
        """Captum's cheapest method, since zennit has no rules for attention."""
        starts = torch.cat(self._starts(self.match(self.forward(image), counted)))
        images = image.expand(len(starts), -1, -1, -1).clone().requires_grad_()
        method = InputXGradient(partial(self._scores, starts))
        return method.attribute(images, list(range(len(starts)))).sum(dim=1).detach().cpu().numpy()

    def integrated_gradients(self, image: Tensor, counted: Bools) -> Floats:
        starts = torch.cat(self._starts(self.match(self.forward(image), counted)))
        method = IntegratedGradients(partial(self._scores, starts))
        at_once = max(1, min(STEPS, 800_000 // image[0, 0].numel()))  # or memory runs out
        maps = [
            method.attribute(image, target=index, n_steps=STEPS, internal_batch_size=at_once)
            for index in range(len(starts))
        ]
        return torch.cat(maps).sum(dim=1).detach().cpu().numpy()

    def _scores(self, starts: Tensor, images: Tensor) -> Tensor:
        return torch.einsum("bchw,nchw->bn", normalize(self.network(images.clone()), dim=1), starts)

    def _starts(self, match: Match) -> list[Tensor]:
        """For each of the strongest concepts, its vector on the cells that it won."""
        vectors = self.bundle.head.concepts(self.label)
        return [
            torch.tensor(vectors[c][None, :, None, None] * match.cells(self.label, c)).to(
                self.device
            )
            for c in match.strongest(self.label, HEATMAPS)
        ]
