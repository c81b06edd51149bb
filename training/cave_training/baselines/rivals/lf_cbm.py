"""LF-CBM (Oikarinen et al., 2023): a bottleneck of phrases, taught by an image-text model."""

import warnings

import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity

from cave_training.baselines.rivals.base import CachedViews, Evidence, Rival, step
from cave_training.errors import DataError

STEPS, CHECK_EVERY, CHECKED = 1000, 50, 0.2
LEAST_FIT, L1_SHARE = 0.45, 0.99


class LfCbm(Rival):
    """`concepts` counts the phrases, which all classes share."""

    KNOB, TRIED = "penalty", (7e-4, 3e-3, 1.2e-2)
    kept: Tensor

    def __init__(self, channels: int, classes: int, concepts: int) -> None:
        super().__init__(channels, classes, concepts)
        self.projection, self.last = nn.Linear(channels, concepts), nn.Linear(concepts, classes)
        self.register_buffer("kept", torch.ones(concepts, dtype=torch.bool))

    def forward(self, cells: Tensor, counted: Tensor) -> Tensor:
        return self.last(self.projection(_pooled(cells, counted)))

    def evidence(self, cells: Tensor, counted: Tensor, label: int) -> Evidence:
        weights = self.last.weight[label]
        activations = self.projection(_pooled(cells, counted))[0]
        ids = ((weights > 0) & (activations > 0)).nonzero()[:, 0]
        return Evidence(ids, self.projection(cells[0].float()).T[ids], (weights * activations)[ids])

    def fit(self, views: CachedViews, epochs: int, setting: float) -> None:
        assert views.guides is not None
        pooled = torch.cat([_pooled(b.cells, b.counted) for b in views.batches(self.device)])
        guides = views.guides.to(self.device)
        weight, fits = _project(pooled[: len(guides)], guides)
        self.kept = fits > LEAST_FIT
        if not self.kept.any():
            raise DataError("the backbone can tell none of the phrases: give other --phrases")
        deviation, mean = torch.std_mean(pooled @ weight.T, dim=0)
        self.projection.weight.data = weight / deviation[:, None]
        self.projection.bias.data = -mean / deviation
        self._fit_last(self.projection(pooled).detach()[:, self.kept], views.labels, setting)

    def _fit_last(self, activations: Tensor, labels: Tensor, penalty: float) -> None:
        strength = 1 / (penalty * len(labels))
        sparse = LogisticRegression(C=strength, l1_ratio=L1_SHARE, solver="saga", random_state=0)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            sparse.fit(activations.cpu().numpy(), labels.numpy())
        weight, bias = (
            torch.tensor(each).to(activations) for each in (sparse.coef_, sparse.intercept_)
        )
        if self.classes == 2:  # scikit-learn then keeps only the difference
            weight, bias = torch.cat([-weight, weight]) / 2, torch.cat([-bias, bias]) / 2
        self.last.weight.data.zero_()[:, self.kept] = weight
        self.last.bias.data = bias


def cubed_cosine(one: Tensor, other: Tensor) -> Tensor:
    """For each column. Cubing makes the photos that show a concept most count most."""
    one, other = ((values - values.mean(dim=0)) ** 3 for values in (one, other))
    return cosine_similarity(one, other, dim=0, eps=1e-30)


def _project(pooled: Tensor, guides: Tensor) -> tuple[Tensor, Tensor]:
    """The projection, stopped early on the last views, and each concept's fit on those."""
    cut = int((1 - CHECKED) * len(guides))
    layer = nn.Linear(pooled.shape[1], guides.shape[1], bias=False, device=pooled.device)
    optimiser, found = torch.optim.Adam(layer.parameters(), 1e-3), None
    for count in range(1, STEPS + 1):
        step(optimiser, -cubed_cosine(layer(pooled[:cut]), guides[:cut]).mean())
        if count % CHECK_EVERY == 0:
            fits = cubed_cosine(layer(pooled[cut:]), guides[cut:]).detach()
            if found and fits.mean() <= found[1].mean():
                break
            found = layer.weight.detach().clone(), fits
    assert found
    return found


def _pooled(cells: Tensor, counted: Tensor) -> Tensor:
    return ((counted / counted.sum(dim=1, keepdim=True))[:, None] @ cells.float())[:, 0]
