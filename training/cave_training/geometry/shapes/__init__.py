"""Meshes of the 12 Pascal3D+ classes, written from primitives so that a bundle may ship them."""

import functools

from cave.geometry.mesh import Mesh
from cave_training.geometry.shapes.household import bottle, chair, diningtable, sofa, tvmonitor
from cave_training.geometry.shapes.primitives import triangulate
from cave_training.geometry.shapes.vehicles import (
    aeroplane,
    bicycle,
    boat,
    bus,
    car,
    motorbike,
    train,
)

FACES = 2400
# Most objects of the class lack such a part, so it sets no size or centre.
OUTLYING = {"sail", "mast", "tableware"}
# A concept with one of these names is painted on those of the listed parts that its mesh has.
SPANS = {
    "body": ("base", "label", "shoulder"),
    "bodywork": ("fuel tank", "tail", "mudguard"),
    "boiler": ("bodywork",),
    "tablecloth": ("tabletop", "edge"),
}
SHAPES = {
    shape.__name__: shape
    for shape in (
        *(aeroplane, bicycle, boat, bus, car, motorbike, train),
        *(bottle, chair, diningtable, sofa, tvmonitor),
    )
}


@functools.cache
def built_in_mesh(name: str) -> Mesh:
    return triangulate(SHAPES[name](), FACES)
