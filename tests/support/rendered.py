"""A small data set with exact labels: three meshes, drawn from known cameras on backgrounds."""

import csv

import numpy as np
import trimesh
from PIL import Image

from cave.geometry.camera import Camera, Pose
from cave.geometry.raster import Rasteriser, pixel_centres
from cave_training.geometry.shapes import built_in_mesh
from tests.support.photos import blobs

# One with a built-in mesh, one with a mesh from the recipe, and one with neither.
SHAPES = {"car": "car", "=Seat <i>$": "chair", "flask": "bottle"}
SIZE = (128, 112)
RESNET18 = "backbone=timm/resnet18.a1_in1k"
SMALL = [
    "epochs=4",
    "batch_size=8",
    "gaussians=80",
    "concepts=6",
    "framing.height=96",
    "framing.width=96",
    "views.occluded=0.1",
]


def write_dataset(folder, train=30, val=8):
    random, rows = np.random.default_rng(0), []
    (folder / "photos").mkdir(parents=True)
    for name, shape in SHAPES.items():
        mesh = built_in_mesh(shape)
        colours = (mesh.centres / np.ptp(mesh.centres, axis=0) + 0.5).clip(0, 1) * 255
        colours = (colours * (0.4 + 0.6 * (mesh.parts[:, None] % 2))).astype(np.uint8)
        for index in range(train + val):
            pose = Pose(random.uniform(0, 360), random.uniform(5, 30), random.uniform(-8, 8))
            camera = Camera(pose, random.uniform(28, 34), *random.uniform((58, 52), (70, 60)))
            faces = Rasteriser(mesh).pixel_to_face(camera, pixel_centres(*SIZE))
            pixels = np.where(faces[..., None] >= 0, colours[faces], blobs(len(rows), SIZE))
            stem = f"photos/{shape}{index}"
            Image.fromarray(pixels).save(folder / f"{stem}.png")
            parts = np.where(faces >= 0, mesh.parts[faces] + 1, 0).astype(np.uint8)
            Image.fromarray(parts).save(folder / f"{stem}.parts.png")
            rows.append(
                {
                    "image": f"{stem}.png",
                    "class": name,
                    "split": "train" if index < train else "val",
                }
                | dict(zip(("x0", "y0", "x1", "y1"), Image.fromarray(parts).getbbox(), strict=True))
                | vars(pose)
                | {"distance": camera.distance, "px": camera.px, "py": camera.py}
                | {"parts": f"{stem}.parts.png", "nuisance": ["sun", "rain"][index % 2]}
            )
    write_csv(folder / "objects.csv", rows)
    backgrounds = []
    for index in range(28):
        blobs(1000 + index, SIZE).save(folder / f"photos/none{index}.png")
        backgrounds.append(
            {"image": f"photos/none{index}.png", "split": "train" if index < 20 else "val"}
        )
    write_csv(folder / "background.csv", backgrounds)
    chair = built_in_mesh("chair")
    trimesh.Trimesh(1000 * chair.vertices + 50, chair.faces).export(folder / "seat.ply")  # in mm
    (folder / "recipe.toml").write_text('terms = "CC0"\n[meshes]\n"=Seat <i>$" = "seat.ply"\n')
    return rows


def write_csv(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
