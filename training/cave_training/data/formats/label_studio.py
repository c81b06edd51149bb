"""Label Studio's CSV, which keeps a photo's boxes as JSON in the cell of its class."""

import json
from dataclasses import replace

from cave_training.data.formats.listing import corners
from cave_training.data.table import Row


def unpacked(row: Row) -> list[Row]:
    """Expand a row whose class is JSON into a row for each box. Leave any other row as it is."""
    if not (text := row.text("class")).startswith(('[{"', '{"')):
        return [row]
    regions, rows = json.loads(text), []
    for region in regions if isinstance(regions, list) else [regions]:
        names = region.get("rectanglelabels") or region.get("choices") or []
        if len(names) != 1 or region.get("rotation"):
            raise row.error(
                "its class is JSON, but not one choice or upright boxes of one class each: "
                "export the labels as COCO"
            )
        cells = {"class": names[0]}
        if "rectanglelabels" in region:
            across, down = region["original_width"], region["original_height"]
            x, y = region["x"], region["y"]  # as percentages
            right, bottom = x + region["width"], y + region["height"]
            cells |= corners(
                *(v / 100 for v in (x * across, y * down, right * across, bottom * down))
            )
            cells |= {"photo_width": across, "photo_height": down}
        rows.append(replace(row, cells=row.cells | {k: str(v) for k, v in cells.items()}))
    return rows
