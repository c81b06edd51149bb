"""A class's mesh, shaded, and painted with where its concepts' relevance lands (Appendix D)."""

import io
import math
import textwrap

import numpy as np
from PIL import Image, ImageDraw

from cave.answers import WHOLE_OBJECT
from cave.arrays import Floats, Ints
from cave.bundle.atlas import ClassAtlas
from cave.geometry.camera import Camera, Pose
from cave.geometry.raster import Rasteriser, pixel_centres
from cave.pictures.lettering import FAINT_INK, badge, own_font, write
from cave.pictures.palette import rgb

RENDERER_VERSION = 3  # Raise it when any pixel changes, as cache keys and bundles record it.
AZIMUTH, ELEVATION, SIZE = -40.0, 30.0, 512

BARE = np.array([218, 218, 218], np.float32)
PALE = 0.15  # A class's own colours are made this much lighter, so that black can be shaded.
MIN_PAINTED = 0.1  # a face where no concept reaches this share of its peak stays bare
IN_SIGHT = 0.2  # This much of a concept's relevance must be in view for a badge on the mesh.
LEGEND_COLUMNS, LEGEND_ROWS = 3, 7
MIN_LETTERED = 256  # smaller renders are thumbnails, with no room for text


def face_colours(atlas: ClassAtlas, concept: int | None) -> Floats:
    """Return colours (F, 3) in 0..255: one concept's heatmap, or each face's strongest concept."""
    table = np.array([*map(rgb, range(len(atlas.concepts))), BARE])
    if atlas.colours is None:
        return (
            table[_strongest(atlas)] if concept is None else _ramp(atlas.values[concept], concept)
        )
    # The class's own colours show wherever a concept is not at its strongest.
    own = 255 * (PALE + (1 - PALE) * atlas.colours.astype(np.float32))
    if concept is not None:
        strengths = ((atlas.values[concept, :, None] - 0.25) / 0.45).clip(0, 0.9)
        return own + (table[concept] - own) * strengths
    # All the parts together would cover it, so each tints only its middle.
    values = _rivalling(atlas).max(axis=0)[:, None]
    return own + (table[_strongest(atlas)] - own) * ((values - 0.4) / 0.6).clip(0, 0.7)


class MeshView:
    """One view of a mesh. Rasterising is the slow part, so every painting shares it."""

    def __init__(
        self,
        atlas: ClassAtlas,
        azimuth: float = AZIMUTH,
        elevation: float = ELEVATION,
        size: int = SIZE,
    ) -> None:
        self.atlas, self.size = atlas, size
        self._fine = 2 if size <= 768 else 1  # drawn large and reduced, for smooth edges
        side, mesh = size * self._fine, atlas.mesh
        top, bottom = (0.12, 0.75) if size >= MIN_LETTERED else (0.04, 0.96)

        self._why_flat = atlas.shape and atlas.shape.why_flat
        if self._why_flat:  # An outline has only one side to show.
            azimuth = elevation = 0
        pose, distance = Pose(azimuth, elevation), 7 * float(np.abs(mesh.vertices).max())
        outline = Camera(pose, distance, 0, 0, focal=1).project(mesh.vertices)
        focal = float(
            (np.array([0.9, bottom - top]) * side / (np.ptp(outline, axis=0) + 1e-9)).min()
        )
        middle = (outline.min(axis=0) + outline.max(axis=0)) / 2 * focal
        camera = Camera(
            pose, distance, side / 2 - middle[0], side * (top + bottom) / 2 - middle[1], focal
        )
        pixels = pixel_centres(side, side)
        self._faces = Rasteriser(mesh).pixel_to_face(camera, pixels)
        self._in_sight = np.unique(self._faces[self._faces >= 0])

        normals = mesh.normals @ pose.rotation().T
        normals *= np.where(normals[:, 2:] < 0, -1, 1)  # a user's mesh may be wound either way
        light = np.array([-0.35, 0.6, 0.72])
        self._shade = np.append(0.58 + 0.45 * (normals @ light).clip(min=0), 1).astype(np.float32)
        self._edges = _edges(self._faces, mesh.parts, mesh.normals)

    def png(self, concept: int | None = None) -> bytes:
        encoded = io.BytesIO()
        # A palette makes the file a third of the size, and a bundle holds hundreds.
        self.picture(concept).quantize(255, Image.Quantize.FASTOCTREE).save(encoded, "PNG")
        return encoded.getvalue()

    def picture(self, concept: int | None = None) -> Image.Image:
        colours = np.vstack([face_colours(self.atlas, concept), (255, 255, 255)])  # -1 is white
        shaded = (colours * self._shade[:, None]).clip(0, 255).astype(np.uint8)
        pixels = shaded.take(self._faces, axis=0)  # This is four times as fast as indexing.
        pixels[self._edges] //= 2
        picture = Image.fromarray(pixels)
        if self.size >= MIN_LETTERED:
            draw = ImageDraw.Draw(picture)
            if concept is None:
                self._letter_all(draw, picture.width / 40)
            else:
                self._letter_one(draw, picture.width / 40, concept)
            if self._why_flat:
                unit, lines = (
                    picture.width / 40,
                    textwrap.wrap(f"It has no 3D: {self._why_flat}.", 80),
                )
                for number, line in enumerate(lines):
                    write(
                        draw, (unit, (37.6 + 1.3 * number) * unit), line, unit, 38 * unit, FAINT_INK
                    )
        return picture.reduce(self._fine)

    def share_in_sight(self, concept: int) -> float:
        relevance = self.atlas.relevance[concept]
        return float(relevance[self._in_sight].sum() / max(relevance.sum(), 1e-30))

    def _letter_all(self, draw: ImageDraw.ImageDraw, unit: float) -> None:
        atlas = self.atlas
        caption = "Each face has the colour of its strongest concept."
        if self._why_flat:
            caption = "Its parts, on a typical photo's outline."
        elif atlas.colours is not None:
            caption = "Each part is tinted around its badge. The other colours are its own."
        _heading(draw, unit, atlas.name, caption)
        shown = np.append(_strongest(atlas), -1)[self._faces]
        areas = np.bincount(shown[shown >= 0], minlength=len(atlas.concepts))
        largest = np.argsort(-areas)[: LEGEND_COLUMNS * LEGEND_ROWS]
        visible = sorted(int(index) for index in largest if areas[index] > unit**2)
        rows = max(1, math.ceil(len(visible) / LEGEND_COLUMNS))
        for rank, index in enumerate(visible):
            x, y = unit * (1.6 + 13 * (rank // rows)), unit * (31.4 + 1.28 * (rank % rows))
            badge(draw, (x, y), index, 0.62 * unit, str(atlas.badge(index)))
            write(draw, (x + unit, y), atlas.concepts[index].name, 0.88 * unit, 11.2 * unit)
            if self.share_in_sight(index) >= IN_SIGHT:
                badge(
                    draw,
                    _heart(shown == index, int(unit / 2)),
                    index,
                    0.66 * unit,
                    str(atlas.badge(index)),
                )

    def _letter_one(self, draw: ImageDraw.ImageDraw, unit: float, concept: int) -> None:
        facts, values = self.atlas.concepts[concept], self.atlas.values[concept]
        title = f"{self.atlas.name}/{concept}: {facts.name}"
        where = "on a typical outline" if self._why_flat else "over many photos"
        if self.atlas.shape and not self._why_flat:
            where = f"over {self.atlas.measured_on.photos} of its photos"
        _heading(draw, unit, title, f"Where this concept's relevance lands, {where}.")
        steps = np.linspace(0, 1, 48)
        for step, shade in zip(steps, _ramp(steps, concept).astype(int).tolist(), strict=True):
            x = unit * (10 + 19.6 * step)
            draw.rectangle((x, 31.6 * unit, x + 0.45 * unit, 32.6 * unit), tuple(shade))
        write(draw, (9.4 * unit, 32.1 * unit), "least", unit, 8 * unit, anchor="rm")
        write(draw, (30.6 * unit, 32.1 * unit), "most", unit, 8 * unit)

        views = "its photos" if self.atlas.shape else f"{self.atlas.measured_on.photos} test views"
        notes = [f"Found in {facts.presence:.0%} of {views}."]
        if facts.off:
            notes = ["This concept is switched off."]
        if facts.consistency is not None:
            notes.append(
                f"3D consistency {facts.consistency:.2f}, where 1 is always the same place."
            )
        if values.max() > 0 and np.append(values, 0)[self._faces].max() < 0.5:
            notes.append("Its strongest part is hidden from this side.")
        for line, note in enumerate(notes):
            place = 20 * unit, unit * (34.6 + 1.5 * line)
            write(draw, place, note, unit, 38 * unit, FAINT_INK, "mm")


def _strongest(atlas: ClassAtlas) -> Ints:
    values = _rivalling(atlas)
    return np.where(values.max(axis=0) >= MIN_PAINTED, values.argmax(axis=0), -1)


def _rivalling(atlas: ClassAtlas) -> Floats:
    """Return the concepts' values, but for the whole object's, which would cover its parts."""
    whole = atlas.shape and atlas.concepts[1:] and atlas.as_trained.names[0] == WHOLE_OBJECT
    return atlas.values * np.c_[np.arange(len(atlas.values)) >= bool(whole)]


def _ramp(values: Floats, concept: int) -> Floats:
    """Colour values from bare, through the concept's colour, to a shade dark even for yellow."""
    stops = np.stack([BARE, rgb(concept), rgb(concept) * 0.55])
    return np.stack([np.interp(values, (0, 0.65, 1), channel) for channel in stops.T], axis=1)


def _heading(draw: ImageDraw.ImageDraw, unit: float, title: str, subtitle: str) -> None:
    write(draw, (unit, 1.6 * unit), title, 1.6 * unit, 38 * unit)
    write(draw, (unit, 3.4 * unit), subtitle, unit, 38 * unit, FAINT_INK)


def _edges(faces: Ints, parts: Ints, normals: Floats) -> Ints:
    """Mark the pixels on an outline, a crease or a part's border, to keep the shape readable."""
    edges = np.zeros(faces.shape, bool)
    for marks, here, there in (
        (edges[1:], faces[1:], faces[:-1]),
        (edges[:, 1:], faces[:, 1:], faces[:, :-1]),
    ):
        differ = here != there
        a, b = here[differ], there[differ]
        creased = np.abs((normals[a] * normals[b]).sum(axis=1)) < 0.5
        marks[differ] |= (a < 0) | (b < 0) | (parts[a] != parts[b]) | creased
    return edges


def _heart(mask: Ints, step: int) -> tuple[float, float]:
    """Return a point deep inside the mask."""
    y, x = np.nonzero(mask[::step, ::step])
    if not len(x):
        y, x = np.array(np.nonzero(mask)) / step
    crowd = np.exp(-np.hypot(x[:, None] - x, y[:, None] - y) / 3).sum(axis=1)
    return float(x[crowd.argmax()] * step), float(y[crowd.argmax()] * step)


def is_current(renderer: int, atlas: ClassAtlas) -> bool:
    """Say whether a class's renders by that version of the renderer are what we would draw now."""
    plain = "".join([atlas.name, *atlas.names]).isascii()
    return renderer == RENDERER_VERSION and (plain or not own_font())
