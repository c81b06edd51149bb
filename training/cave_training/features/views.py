"""Turn a labelled object into what a network reads, by the same steps as in serving."""

from cave.arrays import Floats
from cave.engine import Engine, Reading, Recall
from cave.extractor.network import network_input
from cave.photos.decoding import Photo
from cave.photos.framing import Frame, Framing
from cave_training.data.dataset import Object


def plain_view(item: Object, framing: Framing) -> tuple[Frame, Floats]:
    """Frame an object as the service would, and return the frame and the network's input."""
    frame = framing.frame(item.photo.size, item.box)
    return frame, network_input(frame.draw(Photo(item.photo.path)))


def read_object(
    engine: Engine, item: Object, traceable: bool = False, recall: Recall | None = None
) -> Reading:
    """Read an object with the served model. With `recall`, its features come from the cache."""
    return engine.read(Photo(item.photo.path), item.box, traceable, recall)
