"""The photos and the models that are timed."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image
from skimage.data import stereo_motorcycle

from cave.bundle.manifest import BASELINE, KNOWN, SCORES
from cave.bundle.reading import Bundle, locate
from cave.extractor.network import Precision
from cave.head.matching import MatchingHead

LABEL, HEATMAPS = "motorbike", 5


@dataclass(frozen=True)
class Subject:
    bundle: Path
    device: str
    precision: Precision = "fp32"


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

    from cave.arrays import unit
    from cave.bundle.writing import head_files, write_bundle
    from cave.extractor.network import network_input
    from cave.photos.box import Box
    from cave.photos.decoding import Photo
    from cave.photos.grid import Grid
    from cave_training.features.backbones.registry import new_network
    from cave_training.learners.registry import load_recipe

    torch.manual_seed(0)
    recipe, built_in, picture = load_recipe("paper"), Bundle(locate(None)), Photo(photo())
    network = new_network(recipe.backbone, recipe.decoder, recipe.dropout).eval()
    for norm in network.decoder.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):  # it takes its statistics from the photo
            norm.train().momentum = 1.0
    frame = recipe.framing.frame(picture.size, Box(0, 0, *picture.size))
    image = network_input(frame.draw(picture))
    with torch.no_grad():
        cells = (
            network(torch.tensor(image)[None])[0].numpy()[:, Grid(frame, network.stride).counted].T
        )

    # One class's concepts are cells of the photo, so that all of them match something.
    random = np.random.default_rng(0)
    concepts = random.normal(size=(len(built_in.atlas), recipe.concepts, cells.shape[1]))
    concepts[built_in.manifest.classes.index(LABEL)] = random.choice(
        cells, concepts.shape[1], False
    )
    head = MatchingHead.of(built_in.manifest.classes, list(unit(concepts)), cells[:0])
    stored = network.stored(recipe.framing.height, recipe.framing.width, frozen=False, half=False)
    kept = built_in.manifest.files.keys() - {BASELINE, KNOWN, SCORES}
    files = {name: built_in.read(name) for name in kept} | stored.files
    files |= head_files(head, built_in.volumes)
    changes = {
        "payment": head.payment,
        "name": "untrained",
        "architecture": stored.architecture,
        "backbone": None,
        "framing": recipe.framing,
        "figures": {},
    }
    write_bundle(folder, built_in.manifest.model_copy(update=changes), files, "")
