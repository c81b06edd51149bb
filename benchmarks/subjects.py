"""The photos and the models that are timed."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image
from skimage.data import stereo_motorcycle

from cave.bundle.reading import Bundle, locate

LABEL, HEATMAPS = "motorbike", 5


@dataclass(frozen=True)
class Subject:
    bundle: Path
    device: str


def photo(width: int = 500) -> bytes:
    """A 4:3 JPEG. An enlarged one gets grain, or it would decode faster than a camera's."""
    original = Image.fromarray(stereo_motorcycle()[0]).crop((50, 0, 717, 500))  # type: ignore[no-untyped-call]
    pixels = np.asarray(original.resize((width, width * 3 // 4), Image.Resampling.LANCZOS))
    if width > original.width:
        grain = np.random.default_rng(0).normal(0, 5, (*pixels.shape[:2], 1)).astype(np.float32)
        pixels = (pixels + grain).clip(0, 255).astype(np.uint8)
    encoded = io.BytesIO()
    Image.fromarray(pixels).save(encoded, "JPEG", quality=92)
    return encoded.getvalue()


def write_paper_bundle(folder: Path) -> None:
    """The `paper` network with an untrained decoder. No cost here depends on the weights."""
    import torch

    from cave.bundle.writing import model_files, write_bundle
    from cave.matching import Dictionary, unit
    from cave.photos.box import Box
    from cave.photos.decoding import Photo
    from cave.photos.framing import network_input
    from cave_training.export import export
    from cave_training.network import Network
    from cave_training.recipes import load_recipe

    torch.manual_seed(0)
    recipe, built_in, picture = load_recipe("paper"), Bundle(locate(None)), Photo(photo())
    network = Network(recipe.decoder).eval()
    network.backbone.load_pretrained(recipe.backbone)
    for norm in network.decoder.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):  # it takes its statistics from the photo
            norm.train().momentum = 1.0
    frame = recipe.framing.frame(picture.size, Box(0, 0, *picture.size))
    image = network_input(frame.canvas(picture.crop(frame.region, frame.view_size)))
    with torch.no_grad():
        cells = network(torch.tensor(image)[None])[0].numpy()[:, frame.counted()].T

    # One class's concepts are cells of the photo, so that all of them match something.
    random = np.random.default_rng(0)
    concepts = random.normal(size=built_in.dictionary.concepts.shape)
    concepts[built_in.manifest.classes.index(LABEL)] = random.choice(
        cells, concepts.shape[1], False
    )
    dictionary = Dictionary(unit(concepts), np.empty((0, cells.shape[1]), np.float32))
    graph, weights = export(network, recipe.framing.height, recipe.framing.width)
    files = {name: built_in.read(name) for name in built_in.manifest.files} | model_files(
        graph, weights, dictionary, built_in.volumes, built_in.gaussians, built_in.visibility
    )
    changes = {
        "name": "untrained",
        "architecture": built_in.manifest.architecture | {"decoder": recipe.decoder},
        "backbone": None,
        "framing": recipe.framing,
        "figures": {},
    }
    write_bundle(folder, built_in.manifest.model_copy(update=changes), files, "")
