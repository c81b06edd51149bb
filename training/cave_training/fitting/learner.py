"""All that training changes, and one step of it."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from cave.arrays import Floats
from cave.geometry.volume import Volume
from cave.matching import Dictionary
from cave_training.concepts import assign, concept_vectors
from cave_training.fitting import losses, ranks
from cave_training.fitting.banks import Banks
from cave_training.fitting.baseline import Baseline
from cave_training.fitting.views import View
from cave_training.network import CHANNELS, Network
from cave_training.recipes import Recipe


class Learner(nn.Module):
    members: Tensor  # classes, K: each Gaussian's concept, or -1

    def __init__(
        self, recipe: Recipe, volumes: list[Volume], visibility: Floats, device: torch.device
    ) -> None:
        super().__init__()
        self.recipe, self.visibility, self.device = recipe, visibility, device
        self.network = Network(recipe.decoder, recipe.dropout)
        self.hub_weights = self.network.backbone.load_pretrained(recipe.backbone)
        self.network.backbone.requires_grad_(recipe.train_backbone)
        self.banks = Banks(len(volumes), recipe.gaussians, recipe.queue_size, CHANNELS)
        self.background = nn.Parameter(torch.randn(recipe.background_concepts, CHANNELS) / 10)
        self.baseline = Baseline(len(volumes))
        self.register_buffer("members", torch.zeros(visibility.shape, dtype=torch.long))
        self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        # The features start random, so the first concepts are patches of each volume's surface.
        self._cluster(np.array([volume.positions for volume in volumes]))

        self._half = _has_fast_bfloat16(device)
        self._frozen = []  # a list, to keep this copy out of the state dict
        if not recipe.train_backbone:
            frozen = self.network.backbone.folded()
            dtype = torch.bfloat16 if self._half else torch.float32
            self._frozen.append(frozen.to(dtype=dtype, memory_format=torch.channels_last))

    def features(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Unit features (B, C, h, w) in float32, and the backbone's last activations."""
        backbone = self._frozen[0] if self._frozen else self.network.backbone
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self._half):
            taps = backbone(images.contiguous(memory_format=torch.channels_last))
            raw = self.network.decoder(*taps)
        return normalize(raw.float(), dim=1), taps[-1]

    def step(self, batch: View, settling: bool) -> dict[str, Tensor]:
        """The weighted losses on a batch. Also updates the Gaussians, unless `settling`."""
        recipe, banks = self.recipe, self.banks
        features, coarse = self.features(batch.image)
        cells = features.permute(0, 2, 3, 1)  # B, h, w, C
        size = recipe.framing.width, recipe.framing.height
        sampled = losses.sample_features(features, batch.points, size)  # B, K, C

        view, gaussian = _choose(batch.facing > 0, recipe.gaussians_per_view)
        gaps = (batch.points[view] - batch.points[view, gaussian][:, None]).norm(dim=2)  # n, K
        empty = batch.allowed[..., -1] & ~batch.allowed[..., :-1].any(dim=-1)
        clutter = cells.flatten(1, 2)[_choose(empty.flatten(1), recipe.queue_cells)]
        terms = {
            "contrastive": losses.contrastive(
                sampled[view, gaussian],
                batch.label[view],
                gaussian,
                gaps < batch.radius[view, None],
                banks,
                recipe.temperature,
                recipe.queue_weight,
            ),
            "repulsion": recipe.repulsion_weight * losses.repulsion(clutter, banks),
        }
        ours = recipe.concept_weight or recipe.cell_weight or recipe.vote_weight
        concepts = self._concepts() if ours else torch.empty(0)
        if recipe.concept_weight:
            labels = batch.label[view]
            terms["concept"] = recipe.concept_weight * losses.concept_loss(
                sampled[view, gaussian],
                concepts[labels],
                self.members[labels, gaussian],
                recipe.temperature,
            )
        if recipe.cell_weight or recipe.vote_weight:
            odds = losses.winner_odds(cells, concepts, self.background, recipe.temperature)
            if recipe.background_concepts:
                terms["cell"] = recipe.cell_weight * losses.cell_loss(odds, batch.allowed)
            terms["vote"] = recipe.vote_weight * losses.vote_loss(odds, batch.votes, batch.label)
        if self._frozen:
            labelled = batch.votes.any(dim=(1, 2))
            terms["baseline"] = self.baseline.loss(coarse, batch.label, labelled)

        if not settling:
            banks.blend(batch.label, sampled, batch.facing, recipe.momentum)
        banks.enqueue(clutter)
        return terms

    def recluster(self) -> None:
        """Find the concepts again, from the Gaussians' present features."""
        if ranks.is_first():
            self._cluster(self.banks.gaussians.cpu().numpy())
        ranks.copy_first([self.members])

    def dictionary(self) -> Dictionary:
        features, members = self.banks.gaussians.cpu().numpy(), self.members.cpu().numpy()
        background = normalize(self.background.detach(), dim=1).cpu().numpy()
        return Dictionary(concept_vectors(features, members, self.recipe.concepts), background)

    def _concepts(self) -> Tensor:
        return torch.from_numpy(self.dictionary().concepts).to(self.device)

    def _cluster(self, values: Floats) -> None:
        self.members.copy_(torch.from_numpy(assign(values, self.visibility, self.recipe)))


def _choose(candidates: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """The rows and columns of up to `most` random true entries from each row."""
    draws = (1 + torch.rand(candidates.shape, device=candidates.device)) * candidates
    values, columns = draws.topk(min(most, draws.shape[1]), dim=1)
    rows, picks = values.nonzero(as_tuple=True)
    return rows, columns[rows, picks]


def _has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()
