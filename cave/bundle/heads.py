"""Make the right head from what a bundle stores."""

from typing import Any

from cave.arrays import Weights
from cave.close_ups.finder import Finder
from cave.close_ups.head import FINDER, CloseUpHead
from cave.close_ups.head import PREFIX as CLOSE_UPS
from cave.head.base import Head, under
from cave.head.boxes import PREFIX as BOXES
from cave.head.boxes import Boxes
from cave.head.gated import GatedHead
from cave.head.inspection import InspectionHead
from cave.head.matching import MatchingHead
from cave.head.pooled import PREFIX as POOLED


def stored_head(classes: list[str], tensors: Weights, normal: str | None, **fields: Any) -> Head:
    """Undo `Head.tensors`. The head's other `fields` come from the manifest."""
    fields |= {"vectors": tensors["vectors"], "owners": tensors["owners"]}
    if weights := under(CLOSE_UPS, tensors):
        # In the first bundles of close-ups, nothing stands in for a missing part.
        weights.setdefault("stand_in", 0 * weights["readout"][:, 0])
        return CloseUpHead(
            classes, weights=weights, finder=Finder(under(FINDER, tensors)), **fields
        )
    if boxes := under(BOXES, tensors):
        fields["boxes"] = Boxes(boxes)
    if not (weights := under(POOLED, tensors)):
        return MatchingHead(classes, parts=tensors.get("parts"), **fields)
    if normal in classes:
        return InspectionHead(classes, weights=weights, normal=classes.index(normal), **fields)
    return GatedHead(classes, weights=weights, **fields)
