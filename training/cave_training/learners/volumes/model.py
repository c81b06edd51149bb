"""The state that training changes, and one step of training."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, one_hot

from cave.arrays import Floats
from cave.geometry.volume import Volume
from cave.head.boxes import cell_places
from cave.head.matching import MatchingHead
from cave_training.features import ranks
from cave_training.features.backbones.base import CHANNELS, Taps, TorchNetwork
from cave_training.features.devices import in_bfloat16
from cave_training.geometry.anatomy import Anatomy
from cave_training.learners.volumes import losses
from cave_training.learners.volumes.banks import Banks, Keys, LearntBanks
from cave_training.learners.volumes.concepts import assign, assign_within, concept_vectors
from cave_training.learners.volumes.losses import BoxLoss, ViewpointLoss
from cave_training.learners.volumes.parts import Parts
from cave_training.learners.volumes.recipe import VolumesRecipe
from cave_training.learners.volumes.teacher import allowed_owners
from cave_training.learners.volumes.views import View, only_background


class VolumeModel(nn.Module):
    members: Tensor  # classes, K: each Gaussian's concept, or -1

    def __init__(
        self,
        network: TorchNetwork,
        recipe: VolumesRecipe,
        volumes: list[Volume],
        visibility: Floats,
        device: torch.device,
        anatomies: Sequence[Anatomy] = (),
    ) -> None:
        super().__init__()
        self.recipe, self.visibility, self.device = recipe, visibility, device
        self.network = network
        self.network.backbone.requires_grad_(recipe.train_backbone)
        symmetric = recipe.symmetric and recipe.views.flip
        self._places = np.array([_places(volume, symmetric) for volume in volumes])
        self.parts = None
        if recipe.part_weight and anatomies:
            self.parts = Parts(anatomies, recipe, _channels(network, recipe))
        count = self.parts.weights.shape[1] if self.parts else 0
        self.banks = (
            LearntBanks(torch.from_numpy(self._places), recipe.queue_size, CHANNELS, count)
            if recipe.learn_gaussians
            else Banks(len(volumes), recipe.gaussians, recipe.queue_size, CHANNELS)
        )
        posed = recipe.viewpoint_weight and recipe.poses != "none"
        self.viewpoint_loss = ViewpointLoss(volumes) if posed else None
        self.background = nn.Parameter(torch.randn(recipe.background_concepts, CHANNELS) / 10)
        self.box_loss = BoxLoss() if recipe.box_weight else None
        self.register_buffer("members", torch.zeros(visibility.shape, dtype=torch.long))
        self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        # The features start random, so the first concepts are patches of each volume's surface.
        if not self.parts:
            self._cluster(self._places)

    @torch.no_grad()
    def find_parts(self, sample: Callable[[bool], Iterable[tuple[View, Tensor]]]) -> None:
        """Assign the parts from `sample`, which gives views and, if asked, their first taps."""
        assert self.parts
        if needed := bool(self.parts.is_kind.any()):
            self.parts.find_kinds(sample(True))
        self.parts.place(sample(needed or bool(self.parts.teacher)), self.visibility)
        if isinstance(self.banks, LearntBanks):
            self.banks.belongs.copy_(one_hot(self.parts.of_gaussians, self.banks.belongs.shape[2]))
        self._cluster(self._places)

    def taps(self, images: Tensor) -> Taps:
        """Return the activations of a backbone that is being trained."""
        with in_bfloat16(self.device):
            return self.network.backbone(images.contiguous(memory_format=torch.channels_last))

    def step(self, batch: View, settling: bool, taps: Taps | None = None) -> dict[str, Tensor]:
        """Return a batch's weighted losses, and update averaged Gaussians unless `settling`."""
        recipe, banks = self.recipe, Keys(self.banks.gaussians, self.banks.queue)
        taps = taps or self.taps(batch.image)
        features, stride = self.decode(taps), recipe.cell_stride
        row, column = torch.randint(stride, (2,)).tolist() if stride > 1 else (0, 0)
        some = np.s_[:, row::stride, column::stride]
        cells = normalize(features.permute(0, 2, 3, 1)[some], dim=3)  # B, h, w, C
        allowed, votes = batch.allowed[some], batch.votes[some]
        size = recipe.framing.width, recipe.framing.height
        sampled = losses.sample_features(features, batch.points, size)  # B, K, C

        usable = batch.facing > 0
        if self.parts:  # a Gaussian that falls on another part has missed
            parts, sureness = self.parts.labels(batch, taps[0].detach())
            if self.parts.teacher:
                allowed = allowed_owners(batch, parts, sureness)[some]
            hit = _at(parts, batch.points / batch.points.new_tensor(size))
            usable &= self.parts.may_be(batch.label, hit, self.parts.of_gaussians[batch.label])
        view, gaussian = _choose(usable, recipe.gaussians_per_view)
        gaps = (batch.points[view] - batch.points[view, gaussian][:, None]).norm(dim=2)  # n, K
        near = gaps < batch.radius[view, None]
        if recipe.learn_gaussians:  # Hidden Gaussians stay negatives, to be told apart.
            near &= batch.facing[view] > 0
        empty = only_background(allowed)
        clutter = cells.flatten(1, 2)[_choose(empty.flatten(1), recipe.queue_cells)]
        terms = {
            "contrastive": losses.contrastive(
                sampled[view, gaussian],
                batch.label[view],
                gaussian,
                near,
                banks,
                recipe.temperature,
                recipe.queue_weight,
            ),
            "repulsion": recipe.repulsion_weight * losses.repulsion(clutter, banks),
        }
        voting = recipe.cell_weight or recipe.vote_weight or recipe.box_weight
        ours = voting or recipe.concept_weight or self.parts
        concepts = self._concepts(banks.gaussians) if ours else torch.empty(0)
        if recipe.concept_weight:
            labels = batch.label[view]
            terms["concept"] = recipe.concept_weight * losses.concept_loss(
                sampled[view, gaussian],
                concepts[labels],
                self.members[labels, gaussian],
                recipe.temperature,
                self.parts.of_concepts[labels] if self.parts else None,
            )
        if self.parts:
            logits = cells.flatten(1, 2) @ concepts[batch.label].mT / recipe.temperature
            weights = sureness[some].flatten(1) * self.parts.trust(batch)[:, None]
            known = parts[some].flatten(1), weights
            terms["part"] = recipe.part_weight * self.parts.loss(logits, batch.label, *known)
        if voting:
            log_wins = losses.winner_odds(cells, concepts, self.background, recipe.temperature)
            if recipe.background_concepts:
                terms["cell"] = recipe.cell_weight * losses.cell_loss(log_wins, allowed)
            terms["vote"] = recipe.vote_weight * losses.vote_loss(log_wins, votes, batch.label)
        if self.box_loss:
            places = torch.from_numpy(cell_places(*features.shape[2:]))[some[1:]].to(self.device)
            boxes = batch.boxes / batch.boxes.new_tensor([*size, *size, 1])
            winners = log_wins.argmax(dim=3).flatten(1)
            loss = self.box_loss(cells.flatten(1, 2), places.flatten(0, 1), winners, boxes)
            terms["box"] = recipe.box_weight * loss
        if self.viewpoint_loss:
            loss = self.viewpoint_loss(features, banks.gaussians, batch, size)
            terms["viewpoint"] = recipe.viewpoint_weight * loss

        if not (settling or recipe.learn_gaussians):
            self.banks.blend(batch.label, sampled, batch.facing, recipe.momentum)
        self.banks.enqueue(clutter)
        return terms

    def recluster(self) -> None:
        """Find the concepts again, from the Gaussians' present features."""
        if ranks.is_first():
            self._cluster(self.banks.gaussians.detach().cpu().numpy())
        ranks.copy_first([self.members])

    def head(self, classes: list[str]) -> MatchingHead:
        features, members = self.banks.gaussians.detach().cpu().numpy(), self.members.cpu().numpy()
        background = normalize(self.background.detach(), dim=1).cpu().numpy()
        concepts = concept_vectors(features, members, self.recipe.concepts)
        head, boxes = MatchingHead.of(classes, list(concepts), background), self.box_loss
        scored = head.calibration.model_copy(update={"score": self.recipe.recognition})
        head = replace(head, calibration=scored, payment=self.recipe.payment)
        return replace(head, boxes=boxes.served() if boxes else None)

    def decode(self, taps: Taps) -> Tensor:
        with in_bfloat16(self.device):
            return self.network.decoder(*taps).float()

    def _concepts(self, gaussians: Tensor) -> Tensor:
        indices = torch.arange(self.recipe.concepts, device=self.device)
        return normalize((self.members[:, None] == indices[:, None]).float() @ gaussians, dim=2)

    def _cluster(self, values: Floats) -> None:
        if parts := self.parts:
            known = parts.of_gaussians.cpu().numpy(), parts.of_concepts.cpu().numpy()
            members = assign_within(values, self.visibility, self.recipe, *known)
        else:
            members = assign(values, self.visibility, self.recipe)
        self.members.copy_(torch.from_numpy(members))


@torch.no_grad()
def _channels(network: TorchNetwork, recipe: VolumesRecipe) -> int:
    """Return the number of channels in the backbone's first activations."""
    blank = torch.zeros(1, 3, recipe.framing.height, recipe.framing.width)
    return int(network.backbone.eval()(blank)[0].shape[1])


def _at(cells: Tensor, places: Tensor) -> Tensor:
    """Read `cells` (B, h, w) at `places` (B, K, 2), which are shares of the canvas's sides."""
    rows, columns = cells.shape[1:]
    x, y = (places.clamp(0, 0.9999) * places.new_tensor([columns, rows])).long().unbind(dim=2)
    return cells.flatten(1).gather(1, y * columns + x)


def _places(volume: Volume, symmetric: bool) -> Floats:
    """Return centred positions of unit diagonal. If `symmetric`, mirror images share a place."""
    low, high = volume.positions.min(axis=0), volume.positions.max(axis=0)
    places = (volume.positions - (low + high) / 2) / np.linalg.norm(high - low)
    return np.where([symmetric, False, False], np.abs(places), places).astype(np.float32)


def _choose(candidates: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """Return the rows and columns of up to `most` random true entries from each row."""
    draws = (1 + torch.rand(candidates.shape, device=candidates.device)) * candidates
    values, columns = draws.topk(min(most, draws.shape[1]), dim=1)
    rows, picks = values.nonzero(as_tuple=True)
    return rows, columns[rows, picks]
