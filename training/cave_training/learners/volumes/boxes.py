"""Learn `cave.head.boxes`, which tells an object from its neighbour of the same class."""

import torch
from torch import Tensor, nn

from cave.head.boxes import FARTHEST, GAIN, Boxes
from cave_training.backbones.base import CHANNELS

HIDDEN = 192
BEYOND = 0.2  # of the canvas: how far outside it a side is asked for


class BoxLoss(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        last = nn.Linear(HIDDEN, 4)
        nn.init.constant_(last.bias, -1)
        self.layers = nn.Sequential(nn.Linear(CHANNELS + 2, HIDDEN), nn.ReLU(), last)

    def forward(self, cells: Tensor, places: Tensor, winners: Tensor, boxes: Tensor) -> Tensor:
        """The negative log of the overlap, for `cells` (B, n, C) at `places` (n, 2).

        A cell answers for the object of its winning class whose centre is nearest. `boxes`
        (B, M, 5) are corners as shares of the canvas, and a class.
        """
        corners = boxes[:, None, :, :4].clamp(-BEYOND, 1 + BEYOND)
        at = places[:, None]
        sides = torch.cat([at - corners[..., :2], corners[..., 2:] - at], dim=3)  # B, n, M, 4
        mine = (boxes[:, None, :, 4] == winners[..., None]) & (sides > 0).all(dim=3)
        near, far = (
            pick(sides[..., :2], sides[..., 2:]) for pick in (torch.minimum, torch.maximum)
        )
        central, choice = torch.where(mine, (near / far).prod(dim=3), 0).max(dim=2)
        used = central > 0
        wanted = sides[used][torch.arange(int(used.sum())), choice[used]]
        inputs = torch.cat([GAIN * cells, (places - 0.5).expand(len(cells), -1, -1)], dim=2)
        given = self.layers(inputs[used]).clamp(max=FARTHEST).exp()
        shared = _area(torch.minimum(given, wanted))
        overlaps = shared / (_area(given) + _area(wanted) - shared)
        # Or a large object, with its many cells, would drown the small ones.
        weights = _area(wanted).clamp(min=0.01).rsqrt()
        return -(weights * overlaps.clamp(min=1e-3).log()).sum() / weights.sum().clamp(min=1)

    def served(self) -> Boxes:
        return Boxes({name: v.cpu().numpy() for name, v in self.layers.state_dict().items()})


def _area(sides: Tensor) -> Tensor:
    return (sides[:, :2] + sides[:, 2:]).prod(dim=1)
