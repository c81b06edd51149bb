"""Small copies of the photos that edits need, so that an edit outlasts its photo's folder."""

import io
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from cave.bundle.manifest import DECISIONS, LESSONS
from cave.outputs.staging import put_files
from cave.photos.box import MIN_SIDE, Box
from cave.photos.decoding import Photo
from cave.photos.framing import Framing
from cave.photos.tiling import TiledFraming
from cave_training.data.dataset import key_of
from cave_training.edits.log import EditLog, Shot, shots_of


class Copies:
    """Copies are looked for in all the `folders`, and new ones are put in the first."""

    def __init__(self, framing: Framing, folders: Sequence[Path]) -> None:
        self.framing, self._folders = framing, folders

    def find(self, shot: Shot) -> Path | None:
        paths = (folder / _file(shot) for folder in self._folders)
        return next((path for path in paths if path.is_file()), None)

    def keep(self, shot: Shot, photo: Photo) -> None:
        """Keep just the pixels that the model reads, without loss, so that it reads them alike."""
        frame, content = self.framing.frame(photo.size, box := Box(*shot.box)), io.BytesIO()
        if isinstance(self.framing, TiledFraming):  # Its scale depends on the photo's size.
            picture = photo.crop(box, box.size, self.framing.levels)
        else:
            corners = frame.to_canvas(np.reshape(box, (2, 2))).round().astype(int)
            picture = frame.draw(photo).crop(corners.ravel().tolist())
        picture.resize([max(side, MIN_SIDE) for side in picture.size]).save(content, "PNG")
        put_files({self._folders[0] / _file(shot): content.getvalue()})

    def files(self, shots: Iterable[Shot]) -> dict[str, bytes]:
        """Return the copies that there are of these photos, by their names in a bundle."""
        paths = filter(None, map(self.find, shots))
        return {f"{LESSONS}/{path.name}": path.read_bytes() for path in paths}


def beside(log: Path) -> Path:
    """Return the folder of the copies that belong to a file of decisions."""
    return log.with_name(log.name.removesuffix(DECISIONS) + LESSONS)


def needed_by(log: EditLog) -> list[Shot]:
    return [shot for edit in log.decisions for shot in shots_of(edit)]


def _file(shot: Shot) -> str:
    return f"{key_of(shot.sha256, shot.box)}.png"
