"""CAVE: an image classifier that shows why.

>>> model = cave.load()
>>> model.explain("car.jpg").save("why.png")
"""

from cave.answers import (
    Classification,
    Concept,
    Contrast,
    ExplainedConcept,
    FoundObject,
    Part,
)
from cave.errors import (
    BundleError,
    CaveError,
    DeviceError,
    NotFoundError,
    OptionError,
    PhotoError,
    ServiceError,
)
from cave.explanation import Explanation
from cave.geometry.camera import Pose
from cave.model import Model, load
from cave.photos.box import Box
from cave.photos.decoding import Limits
from cave.remote import RemoteModel, connect
from cave.version import __version__

__all__ = [
    "Box",
    "BundleError",
    "CaveError",
    "Classification",
    "Concept",
    "Contrast",
    "DeviceError",
    "ExplainedConcept",
    "Explanation",
    "FoundObject",
    "Limits",
    "Model",
    "NotFoundError",
    "OptionError",
    "Part",
    "PhotoError",
    "Pose",
    "RemoteModel",
    "ServiceError",
    "__version__",
    "connect",
    "load",
]
