"""A discovery's pages: an index, and for each class its concepts with examples."""

import numpy as np
from PIL import Image

from cave.arrays import Floats
from cave.engine import Reading
from cave.pictures.encoding import data_uri
from cave_training.baselines.posthoc.storage import Discovery
from cave_training.pages import render

EXAMPLES, SIDE = 8, 120
Gallery = dict[int, list[tuple[float, int, Image.Image]]]  # by concept, the strongest first


def example(reading: Reading, values: Floats) -> Image.Image:
    """The photo, faded to white wherever the map is under half its peak."""
    canvas = reading.frame.canvas(reading.view)
    opacity = np.where(values >= values.max() / 2, 255, 45).astype(np.uint8)
    shown = Image.composite(
        canvas, Image.new("RGB", canvas.size, "white"), Image.fromarray(opacity)
    )
    shown = shown.crop(reading.frame.placed)
    shown.thumbnail((SIDE, SIDE))
    return shown


def render_pages(discovery: Discovery, galleries: dict[str, Gallery]) -> dict[str, bytes]:
    # Pages go by number, because a class's name need not be a legal file name.
    pages = {name: f"class-{label:03}.html" for label, name in enumerate(discovery.classes)}
    files = {}
    for name, file in {"": "index.html", **pages}.items():
        gallery = galleries[name] if name else {}
        examples = {i: [data_uri(e[2], "JPEG") for e in found] for i, found in gallery.items()}
        shown = {"discovery": discovery, "pages": pages, "name": name, "examples": examples}
        files[file] = render("discovery.html", enumerate=enumerate, **shown)
    return files
