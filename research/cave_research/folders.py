"""The folders that `discover` and `rivals` write."""

from pathlib import Path

from cave.outputs.guard import SharedFolder
from cave.photos.walking import real

CLASSIFIER = "classifier.safetensors"  # a discovery's copy of the user's own
RIVAL_FACTS, RIVAL_WEIGHTS = "rival.json", "head.safetensors"


def discovery_folder(path: Path, classifier: Path | None) -> SharedFolder:
    files = ["index.html", "class-[0-9][0-9][0-9].html", "concepts.safetensors"]
    # If the folder's classifier is itself the input, it must not be replaced.
    if not (classifier and real(classifier) == real(path / CLASSIFIER)):
        files.append(CLASSIFIER)
    return SharedFolder(path, "discovery.json", files)


def rival_folder(path: Path) -> SharedFolder:
    return SharedFolder(path, RIVAL_FACTS, (RIVAL_WEIGHTS,))
