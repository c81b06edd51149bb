"""Make a view look like what people send and photo collections lack.

The object may be partly hidden, alone on a plain ground, rendered or drawn. Backgrounds get the
same looks, so that the look itself is no sign of a class.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import trimesh
from PIL import Image, ImageChops, ImageDraw, ImageFilter, ImageOps

from cave.arrays import Floats
from cave.geometry.camera import Camera, Pose, fit_camera
from cave.geometry.mesh import Mesh
from cave.geometry.raster import Rasteriser, pixel_centres
from cave.photos.box import Box
from cave.photos.decoding import Photo
from cave.photos.framing import Frame
from cave_training.data.dataset import Object, PhotoFile

FINE = 1.5  # renders are drawn this much larger, for smooth edges
Random = np.random.Generator
MOST_PHOTOS, THUMBNAIL = 512, (160, 160)


def cut_out(canvas: Image.Image, frame: Frame, outline: Floats, random: Random) -> Image.Image:
    """Keep only what `outline` holds, on `canvas` itself, and return a mask of the ground."""
    hidden = Image.new("L", canvas.size, 255)
    ImageDraw.Draw(hidden).polygon(frame.to_canvas(outline).ravel().tolist(), fill=0)
    soft = hidden.filter(ImageFilter.GaussianBlur(random.uniform(0, 2))).crop(frame.placed)
    canvas.paste(_ground(random), frame.placed, soft)
    return hidden


def rounded(box: Box, random: Random) -> Floats:
    """Return a random outline in `box`, between an ellipse and nearly the box itself."""
    turns = np.linspace(0, 2 * np.pi, 32)
    circle = np.stack([np.cos(turns), np.sin(turns)], axis=1)
    return box.centre + np.sign(circle) * np.abs(circle) ** random.uniform(0.3, 0.9) * box.size / 2


def as_mesh(item: Object, mesh: Mesh) -> Object:
    """Return the object that a render of `mesh` through `item`'s camera shows."""
    assert item.camera
    pixels = item.camera.project(mesh.vertices)
    box = Box(*map(int, (*pixels.min(axis=0), *(pixels.max(axis=0) + 1)))).clip(item.photo.size)
    box = box if min(box.size) > 1 else item.box
    return replace(item, box=box, parts=(), keypoints=(), marks=())


def render(
    canvas: Image.Image, frame: Frame, mesh: Mesh, camera: Camera, random: Random
) -> Image.Image:
    """Draw `mesh` in random colours, on `canvas` itself, and return a mask of the ground."""
    width, height = (round(FINE * side) for side in frame.placed.size)
    pixels = pixel_centres(width, height) / (width, height) * frame.region.size + frame.region[:2]
    faces = Rasteriser(mesh).pixel_to_face(camera, pixels)
    count = len(mesh.part_names)
    tints = np.where(random.random((count, 1)) < 0.5, _paint(random, 1), _paint(random, count))
    light = camera.pose.rotation().T @ (random.uniform(-0.6, 0.6), random.uniform(0.2, 1), 0.7)
    shades = 0.55 + 0.45 * np.abs(mesh.normals @ light) / np.linalg.norm(light)
    colours = np.vstack([tints[mesh.parts] * shades[:, None], _ground(random)]).astype(np.uint8)
    canvas.paste(Image.fromarray(colours[faces]).resize(frame.placed.size), frame.placed)
    hidden = Image.new("L", canvas.size, 255)
    ground = Image.fromarray(np.where(faces < 0, 255, 0).astype(np.uint8))
    hidden.paste(ground.resize(frame.placed.size), frame.placed)
    return hidden.filter(ImageFilter.MinFilter(5))  # a thin leg still owns its cell


def jumble(box: Box, random: Random) -> tuple[Mesh, Camera]:
    """Return a mesh of a few joined solids, which is of no class, and a camera that fills `box`."""
    makers = trimesh.creation
    solids = []
    for _ in range(random.integers(1, 5)):
        kinds = makers.box(), makers.cylinder(0.5, 1), makers.cone(0.5, 1), makers.icosphere(2, 0.5)
        solid = kinds[random.integers(len(kinds))].apply_scale(random.uniform(0.3, 1, 3))
        solids.append(solid.apply_translation(random.uniform(-0.3, 0.3, 3)))
    whole = trimesh.util.concatenate(solids)
    assert isinstance(whole, trimesh.Trimesh)
    parts = np.repeat(np.arange(len(solids)), [len(solid.faces) for solid in solids])
    mesh = Mesh(np.asarray(whole.vertices), np.asarray(whole.faces), parts, ("",) * len(solids))
    pose = Pose(random.uniform(0, 360), random.uniform(0, 35))
    return mesh, fit_camera(pose, 1.2 * mesh.vertices, box)


def draw(canvas: Image.Image, frame: Frame, random: Random) -> None:
    """Turn the photo on `canvas` into a pen drawing, or one in a few flat colours."""
    photo = canvas.crop(frame.placed).filter(ImageFilter.MedianFilter(3))
    near, far = (photo.convert("L").filter(ImageFilter.GaussianBlur(r)) for r in (0.6, 2))
    ink = np.asarray(ImageChops.subtract(far, near)) * random.uniform(6, 18) - 30
    lines = ImageOps.invert(Image.fromarray(ink.clip(0, 255).astype(np.uint8))).convert("RGB")
    if random.random() < 0.5:
        flat = photo.quantize(int(random.integers(5, 12))).filter(ImageFilter.ModeFilter(5))
        lines = ImageChops.multiply(lines, ImageOps.autocontrast(flat.convert("RGB")))
    canvas.paste(lines, frame.placed)


def _ground(random: Random) -> tuple[int, ...]:
    kind = random.random()
    colour = random.uniform(0, 255, 3) if kind < 0.15 else random.uniform(215, 255, 3)
    return (255, 255, 255) if kind > 0.45 else tuple(map(int, colour))


def _paint(random: Random, count: int) -> Floats:
    """Return `count` random colours, which are mostly dull, as wood, metal and cloth are."""
    grey, colour = random.uniform(20, 220, (count, 1)), random.uniform(0, 255, (count, 3))
    return grey + random.uniform(0, 0.9, (count, 1)) * (colour - grey)


class Occluders:
    """Occluders shaped as ellipses and polygons. Upright rectangles are left for evaluation."""

    def __init__(self, backgrounds: Sequence[PhotoFile]) -> None:
        self.photos = [Photo(s.path).crop(s.whole, THUMBNAIL) for s in backgrounds[:MOST_PHOTOS]]

    def cover(self, canvas: Image.Image, box: Floats, random: np.random.Generator) -> Image.Image:
        """Hide 15 to 70% of `box` (2, 2), on `canvas` itself, and return the hidden pixels."""
        hidden = Image.new("L", canvas.size)
        x0, y0, x1, y1 = map(int, box.ravel())
        share = random.uniform(0.15, 0.7)
        for _ in range(24):
            sides = (box[1] - box[0]) * random.uniform(0.25, 0.65) * random.uniform(0.75, 1.25, 2)
            width, height = (max(2, int(side)) for side in sides)
            left, top = map(int, random.uniform(box[0], box[1]) - sides / 2)
            shape = _shape(width, height, random)
            canvas.paste(self._patch(width, height, random), (left, top), shape)
            hidden.paste(255, (left, top), shape)
            if np.asarray(hidden.crop((x0, y0, x1 + 1, y1 + 1))).mean() >= 255 * share:
                break
        return hidden

    def _patch(self, width: int, height: int, random: np.random.Generator) -> Image.Image:
        photo = self.photos[random.integers(len(self.photos))]
        side = photo.width * random.uniform(0.35, 1)
        x, y = random.uniform(0, photo.width - side, 2)
        return photo.resize((width, height), Image.Resampling.BILINEAR, (x, y, x + side, y + side))


def _shape(width: int, height: int, random: np.random.Generator) -> Image.Image:
    mask = Image.new("L", (width, height))
    if random.random() < 0.3:
        ImageDraw.Draw(mask).ellipse((0, 0, width, height), fill=255)
        return mask
    corners = int(random.integers(3, 8))
    angles = (np.arange(corners) + random.uniform(0, 0.6, corners)) * 2 * np.pi / corners
    angles += random.uniform(0, 2 * np.pi)
    points = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    points = (points - points.min(axis=0)) / np.ptp(points, axis=0) * (width, height)
    ImageDraw.Draw(mask).polygon(points.ravel().tolist(), fill=255)
    return mask
