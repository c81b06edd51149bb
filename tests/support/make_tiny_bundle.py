"""Write a tiny bundle in today's format, with a photo and its answer:

    python -m tests.support.make_tiny_bundle tests/fixtures/format-N

Run it once for each new format. The older folders must never change: they stand for what users
have stored.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

import cave
from cave.arrays import unit
from cave.bundle.atlas import ClassAtlas, ConceptFacts, MeasuredOn
from cave.bundle.manifest import Manifest
from cave.bundle.writing import atlas_files, head_files, write_bundle
from cave.geometry.volume import NeuralVolume, ellipsoid
from cave.head.calibration import Calibration
from cave.photos.framing import Framing
from cave.pictures.render import RENDERER_VERSION, MeshView
from cave_training.features.backbones.base import CHANNELS
from cave_training.geometry.meshes import volume_mesh
from tests.support.engines import head_from_cells, tiny_dinov2, write_tiny_dinov2
from tests.support.photos import blobs

CLASSES, COUNTS = ["Kettle", "<b>café & co", "spoon"], [4, 2, 3]


def main(folder):
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        network = tiny_dinov2(write_tiny_dinov2(scratch, width=8, depth=2))
    stored = network.stored(56, 70, frozen=False, half=True)
    framing = Framing(
        height=56, width=70, fill=0.8, max_stretch=1.1, padding=(9, 9, 9), counted="box"
    )
    head = head_from_cells(network, (70, 56), CLASSES, [*COUNTS, 2])
    volumes = [ellipsoid(-np.array(radii), np.array(radii), 24) for radii in 0.2 + 0.2 * np.eye(3)]
    gaussians = unit(random.normal(size=(3, 24, CHANNELS)))
    files = stored.files | head_files(
        head,
        dict(zip(CLASSES, map(NeuralVolume, volumes, gaussians, np.ones((3, 24))), strict=True)),
    )
    for label, (name, volume) in enumerate(zip(CLASSES, volumes, strict=True)):
        mesh = volume_mesh(volume)
        facts = [
            ConceptFacts(
                name=f"part {i}",
                importance=0.1,
                presence=0.75,
                consistency=0.5 if i else None,
                strict_consistency=None,
                on_mesh=0.9,
            )
            for i in range(COUNTS[label])
        ]
        relevance = random.random((len(facts), len(mesh.faces))) * mesh.areas
        page = ClassAtlas(
            name, mesh, relevance, facts, MeasuredOn(mesh="volume", split="val", photos=4)
        )
        view = MeshView(page, size=64)
        files |= atlas_files(label, page, {c: view.png(c) for c in (None, *range(len(facts)))})
    manifest = Manifest(
        name="tiny",
        terms="for tests",
        classes=CLASSES,
        architecture=stored.architecture,
        payment="lead",
        backbone=None,
        framing=framing,
        calibration=Calibration(power=2, floor=0.01, threshold=0.05),
        recipe={},
        data={},
        figures={},
        renderer=RENDERER_VERSION,
    )
    write_bundle(
        folder / "tiny", manifest, files, "# tiny\n\nRandom weights and made-up facts, for tests.\n"
    )
    blobs(0).save(folder / "photo.png")
    answer = cave.load(folder / "tiny", "cpu").explain(folder / "photo.png", box=(8, 4, 90, 60))
    np.save(folder / "maps.npy", [concept.heatmap for concept in answer.concepts])
    recorded = answer.to_dict("none")
    del recorded["overlay"], recorded["engine"]
    (folder / "answer.json").write_text(json.dumps(recorded, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
