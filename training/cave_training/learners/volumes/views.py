"""Draw training views from photos: a canvas, and what its cells and Gaussians should match."""

import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps
from scipy.spatial import ConvexHull

from cave.arrays import Bools, Floats, Ints
from cave.extractor.network import network_input
from cave.geometry.volume import Volume
from cave.photos.box import Box
from cave.photos.decoding import Photo
from cave.photos.framing import Frame
from cave.photos.grid import Grid
from cave_training.data.dataset import TRAIN, Dataset, Object, PhotoFile
from cave_training.geometry.anatomy import UNKNOWN, class_anatomies
from cave_training.geometry.meshes import atlas_mesh
from cave_training.geometry.volumes import frame_by_camera
from cave_training.learners.volumes import styles
from cave_training.learners.volumes.recipe import VolumesRecipe
from cave_training.learners.volumes.styles import Occluders

MOST_BOXES = 12
SURE = 0.7  # a cell that is this surely a labelled part is not background
SMALLEST_POSED = 6  # cells across; a smaller object has too few to tell its parts apart


class View(NamedTuple):
    """One training view as arrays, or a collated batch as tensors with a leading batch axis."""

    image: Any  # 3, H, W
    label: Any  # the object's class; 0 in a background view
    votes: Any  # h, w: the cells whose vote should elect `label`, if any
    allowed: Any  # h, w, classes + 1: what may win each cell; the last is background
    points: Any  # K, 2: where the class's Gaussians fall on the canvas
    facing: Any  # K: how squarely each faces the camera, and 0 if it cannot be seen
    radius: Any  # Gaussians that fall this close together are neighbours
    sight: Any  # 3: the direction from the object to the camera, or zeros if it is not known
    corners: Any  # 2, 2: the whole object's box on the canvas
    aspect: Any  # the log of that box's width over its height, in the photo
    parts: Any  # h, w: the part of the object in each cell, as `Anatomy.label` gives it
    sureness: Any  # h, w: how far that can be trusted
    marks: Any  # h, w: as `Anatomy.marked` gives them, where the object is in plain sight
    labelled: Any  # whether the object has part labels
    boxes: Any  # MOST_BOXES, 5: each object's corners on the canvas, and its class or -1


def only_background(allowed: Any) -> Any:
    """Return the cells of a `View.allowed` that no class may win."""
    return allowed[..., -1] & ~allowed[..., :-1].any(-1)


class ViewSampler:
    """A source of views. View i depends only on the seed and i, so a resumed run sees the same."""

    def __init__(
        self, dataset: Dataset, volumes: list[Volume], recipe: VolumesRecipe, stride: int
    ) -> None:
        self.dataset, self.volumes, self.recipe, self.stride = dataset, volumes, recipe, stride
        self.objects = dataset.objects_in(TRAIN)
        self.backgrounds = dataset.backgrounds_in(TRAIN)
        if not (recipe.cell_weight or recipe.vote_weight):  # F.1 alone needs a camera
            self.objects = [item for item in self.objects if item.camera]
        self.anatomies = []
        if recipe.part_weight or recipe.views.renders:
            pairs = zip(dataset.classes, volumes, strict=True)
            self.anatomies = class_anatomies(
                dataset, {p[0]: atlas_mesh(*p, dataset, recipe) for p in pairs}
            )
        self.occluders = Occluders(self.backgrounds if recipe.views.occluded else [])
        counts = Counter(item.label for item in self.objects)
        weights = np.array([counts[o.label] ** -recipe.views.balance for o in self.objects])
        self.cumulative = np.cumsum(weights / weights.sum())
        self.exact = {item.label for item in self.objects if item.camera and not item.rough}

    def __len__(self) -> int:
        return len(self.objects)

    def __getitem__(self, index: int) -> View:
        random, settings = np.random.default_rng([self.recipe.seed, index]), self.recipe.views
        # Blanks use a random stream of their own, so that their share changes no other view.
        if (other := random.spawn(1)[0]).random() < settings.blanks:
            return self._blank(other)
        item = None
        if self.backgrounds and random.random() < settings.backgrounds:
            photo = self.backgrounds[random.integers(len(self.backgrounds))]
            frame = self._frame(photo, _some_part(photo, random), random)
        else:
            item = self.objects[int(np.searchsorted(self.cumulative[:-1], random.random()))]
            photo, frame = item.photo, self._place(item, random)
        item, frame, canvas, hidden, shown = self._shoot(photo, item, frame, other)
        if self.occluders.photos and random.random() < settings.occluded:
            corners = frame.to_canvas(np.reshape(item.box if item else frame.box, (2, 2)))
            if not hidden.getbbox():  # A cut-out or a render is never occluded.
                hidden = self.occluders.cover(canvas, corners, random)
        if other.random() < settings.drawings:
            styles.draw(canvas, frame, other)
        if random.random() < settings.grey:
            canvas = ImageOps.grayscale(canvas).convert("RGB")
        covered = np.asarray(hidden.reduce(self.stride)) / 255  # h, w
        flip = settings.flip and random.random() < 0.5

        grid = Grid(frame, self.stride)
        parts, sureness, marks, labelled = self._parts(item, grid, covered)
        sure = (parts >= 0) & (sureness >= SURE)
        allowed = self._allowed(photo, shown, grid.centres, covered, sure)
        votes = grid.counted & (item is not None and _leads(item, shown, frame))
        image = network_input(canvas)
        cells: list[Any] = [votes, allowed, parts, sureness, marks]
        if flip:
            image, cells = image[..., ::-1], [values[:, ::-1] for values in cells]
        votes, allowed, parts, sureness, marks = (values.copy() for values in cells)
        label = self.dataset.classes.index(item.label) if item else 0
        gaussians = self._project(item, frame, covered, flip)
        viewpoint = self._viewpoint(item if gaussians[1].any() else None, frame, flip)
        extras = parts, sureness, marks, labelled, self._boxes(shown, frame, flip)
        return View(image.copy(), label, votes, allowed, *gaussians, *viewpoint, *extras)

    def __getitems__(self, indices: list[int]) -> list[View]:
        """Draw a batch of views for torch's loader. Pillow releases the GIL, so threads help."""
        with ThreadPoolExecutor(min(4, os.cpu_count() or 1)) as pool:
            return list(pool.map(self.__getitem__, indices))

    def visibility(self) -> Floats:
        """Return the share (classes, K) of a class's posed objects that show each Gaussian."""
        shares = []
        for name, volume in zip(self.dataset.classes, self.volumes, strict=True):
            flips = [False, True] if self.recipe.views.flip else [False]
            posed = [o for o in self.objects if o.label == name and self._is_posed(o)]
            seen = [_seen(item, volume, flip)[1] > 0 for item in posed for flip in flips]
            shares.append(np.mean(seen, axis=0))
        return np.array(shares, np.float32)

    def _blank(self, random: np.random.Generator) -> View:
        """Draw a plain or noisy background view: no photo teaches that static is no television."""
        shape = (*random.integers(100, 700, 2), random.choice([1, 3]))
        noise = random.uniform(-1, 1, shape) * random.choice([0, 30, 128, 128])
        colour = random.uniform(0, 255, 3) if random.random() < 0.5 else np.full(3, 128)
        picture = Image.fromarray((colour + noise).clip(0, 255).astype(np.uint8))
        frame = self.recipe.framing.frame(picture.size, Box(0, 0, *picture.size))
        grid = Grid(frame, self.stride)
        votes = np.zeros(grid.counted.shape, bool)
        allowed = np.zeros((*votes.shape, len(self.dataset.classes) + 1), bool)
        allowed[..., -1] = True
        unposed = (
            *self._project(None, frame, np.empty(0), False),
            *self._viewpoint(None, frame, False),
            *self._parts(None, grid, np.zeros(votes.shape)),
            self._boxes([], frame, False),
        )
        return View(network_input(frame.canvas(picture)), 0, votes, allowed, *unposed)

    def _shoot(
        self, photo: PhotoFile, item: Object | None, frame: Frame, random: np.random.Generator
    ) -> tuple[Object | None, Frame, Image.Image, Image.Image, list[Object]]:
        """Draw the photo, a cut-out or a render, with its plain ground and the objects shown."""
        settings, style = self.recipe.views, random.random()
        shown, subject = self.dataset.by_photo.get(photo.path, []), None
        if style < settings.renders and not item:
            subject = styles.jumble(frame.box, random)
        elif style < settings.renders and item and item.camera and not item.rough:
            anatomy = self.anatomies[self.dataset.classes.index(item.label)]
            if anatomy.complete:
                subject, item = (anatomy.mesh, item.camera), styles.as_mesh(item, anatomy.mesh)
        cut = style > 1 - settings.cutouts and (not item or item.outlined)
        if item and (subject or cut):
            shown = [item] if subject else [o for o in shown if o.box.overlap(item.box) > 0.2]
            frame = self._frame(photo, _around(item.box, random).clip(photo.size), random)
        canvas = frame.draw(Photo(photo.path))
        hidden = Image.new("L", canvas.size)
        if subject:
            hidden = styles.render(canvas, frame, *subject, random)
        elif cut:
            outline = styles.rounded(item.box if item else frame.box, random)
            hidden = styles.cut_out(canvas, frame, outline, random)
        return item, frame, canvas, hidden, shown

    def _parts(
        self, item: Object | None, grid: Grid, covered: Floats
    ) -> tuple[Ints, Floats, Ints, bool]:
        labels: Ints = np.full(covered.shape, UNKNOWN)
        sureness: Floats = np.zeros(covered.shape)
        marks, labelled = labels, False
        if item and self.recipe.part_weight and self._is_large(item, grid.frame):
            anatomy = self.anatomies[self.dataset.classes.index(item.label)]
            step = self.stride / grid.frame.scale.mean()
            labels, sureness = anatomy.label(item, grid.centres, step)
            if anatomy.taught:
                marks = np.where(covered > 0.2, UNKNOWN, anatomy.marked(item, grid.centres, step))
                labelled = anatomy.is_labelled(item)
        sureness = (sureness * (covered < 0.5)).astype(np.float16)
        return labels.astype(np.int16), sureness, marks.astype(np.int16), labelled

    def _boxes(self, shown: list[Object], frame: Frame, flip: bool) -> Floats:
        boxes = np.full((MOST_BOXES, 5), -1, np.float32)
        largest = sorted(shown, key=lambda item: -item.box.shared_with(frame.region).area)
        for row, item in zip(boxes, largest, strict=False):
            corners = frame.to_canvas(np.reshape(item.box, (2, 2)))
            if flip:
                corners[:, 0] = frame.framing.width - corners[::-1, 0]
            row[:] = *corners.ravel(), self.dataset.classes.index(item.label)
        return boxes

    def _is_large(self, item: Object, frame: Frame) -> bool:
        least = min(SMALLEST_POSED * self.stride, frame.framing.height / 2)
        return bool(max(item.box.size * frame.scale) >= least)

    def _is_posed(self, item: Object) -> bool:
        """Tell whether the object has a camera. A rough one counts if its class has no better."""
        return item.camera is not None and not (item.rough and item.label in self.exact)

    def _volume(self, item: Object) -> Volume:
        return self.volumes[self.dataset.classes.index(item.label)]

    def _place(self, item: Object, random: np.random.Generator) -> Frame:
        framing, settings, photo = self.recipe.framing, self.recipe.views, item.photo
        if settings.placement == "camera" and item.camera:
            return frame_by_camera(framing, item)
        box = item.box
        if random.random() < settings.scenes:  # as a user without a box would send it
            reach = random.uniform(0.2, 2, 4).clip(max=1)
            box = Box(*(np.array(box) + reach * np.subtract(photo.whole, box)).astype(int).tolist())
        return self._frame(photo, box, random)

    def _frame(self, photo: PhotoFile, box: Box, random: np.random.Generator) -> Frame:
        """Frame as serving would for a box that a user drew a little differently."""
        shift = self.recipe.views.jitter * random.uniform(-1, 1, 4) * np.tile(box.size, 2)
        drawn = Box(*(box + shift).round().astype(int).tolist()).clip(photo.size)
        return self.recipe.framing.frame(photo.size, drawn if min(drawn.size) > 1 else box)

    def _allowed(
        self, photo: PhotoFile, shown: list[Object], centres: Floats, covered: Floats, sure: Bools
    ) -> Bools:
        classes = self.dataset.classes
        allowed = np.zeros((*covered.shape, len(classes) + 1), bool)
        solid = np.zeros(covered.shape, bool)
        for item in shown:
            # A box also holds background, so only the object's outline rules that out.
            inside = item.box.holds(centres)
            allowed[inside, classes.index(item.label)] = True
            solid |= inside & (sure | self._outline(item, centres))
        for box in self.dataset.ignored.get(photo.path, []):
            allowed[box.holds(centres) & ~solid] = True
        allowed[..., -1] = ~solid | (covered > 0.2)
        allowed[covered > 0.8, :-1] = False
        return allowed

    def _outline(self, item: Object, points: Floats) -> Bools:
        """Tell which `points` lie in the projected volume, or with no camera the box's ellipse."""
        if item.camera is None or item.rough:
            offsets = (points - item.box.centre) / item.box.size
            return np.linalg.norm(offsets, axis=-1) < 0.4
        edges = ConvexHull(item.camera.project(self._volume(item).positions), qhull_options="QJ")
        return (points @ edges.equations[:, :2].T + edges.equations[:, 2]).max(axis=-1) <= 0

    def _project(
        self, item: Object | None, frame: Frame, covered: Floats, flip: bool
    ) -> tuple[Floats, Floats, float]:
        count = self.recipe.gaussians
        if not (item and self._is_posed(item)):
            return np.zeros((count, 2), np.float32), np.zeros(count, np.float32), 0.0
        volume = self._volume(item)
        pixels, facing = _seen(item, volume, flip)
        points = frame.to_canvas(pixels)
        column, row = (
            (points // self.stride).astype(int).clip(0, np.array(covered.shape[::-1]) - 1).T
        )
        facing = facing * frame.placed.holds(points) * (covered[row, column] < 0.5)
        facing *= self._is_large(item, frame)
        if flip:
            points[:, 0] = frame.framing.width - points[:, 0]
        assert item.camera
        span = np.linalg.norm(np.ptp(volume.positions, axis=0)) / item.camera.distance
        radius = self.recipe.neighbourhood * span * item.camera.focal * frame.scale.mean()
        return points.astype(np.float32), facing.astype(np.float32), max(float(radius), self.stride)

    def _viewpoint(
        self, item: Object | None, frame: Frame, flip: bool
    ) -> tuple[Floats, Floats, Floats]:
        if not (item and item.pose and item.camera):
            return np.zeros(3, np.float32), np.zeros((2, 2), np.float32), np.zeros((), np.float32)
        ends = np.reshape(item.box, (2, 2)).astype(float)
        if item.truncated:
            pixels = item.camera.project(self._volume(item).positions)
            ends = np.stack([pixels.min(axis=0), pixels.max(axis=0)])
        sight, corners = item.pose.rotation()[2], frame.to_canvas(ends)
        if flip:
            sight[0], corners[:, 0] = -sight[0], frame.framing.width - corners[::-1, 0]
        aspect = np.array(np.log(np.divide(*(ends[1] - ends[0]))), np.float32)
        return sight.astype(np.float32), corners.astype(np.float32), aspect


def _seen(item: Object, volume: Volume, flip: bool) -> tuple[Floats, Floats]:
    """Return each Gaussian's pixel in the unflipped photo, and its facing if it is in the box."""
    assert item.camera
    width = item.photo.size[0]
    camera = item.camera.mirrored(width) if flip else item.camera
    pixels = camera.project(volume.positions)
    if flip:
        pixels[:, 0] = width - pixels[:, 0]
    return pixels, volume.facing(camera) * item.box.holds(pixels)


def _leads(item: Object, shown: list[Object], frame: Frame) -> bool:
    """Tell whether a person would say that the frame's box shows this object's class."""
    return max(shown, key=lambda other: other.box.overlap(frame.box)).label == item.label


def _around(box: Box, random: np.random.Generator) -> Box:
    """Return the box with a random margin, such as a product's photo has."""
    margin = int(random.uniform(0, 0.25) * max(box.size))
    return Box(box.x0 - margin, box.y0 - margin, box.x1 + margin, box.y1 + margin)


def _some_part(photo: PhotoFile, random: np.random.Generator) -> Box:
    sides = np.array(photo.size) * random.uniform(0.3, 1.3, 2).clip(max=1)
    x, y = random.uniform(0, photo.size - sides)
    return Box(int(x), int(y), int(x + sides[0]), int(y + sides[1]))
