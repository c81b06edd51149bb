"""All that the service does only for the sake of earlier releases."""

from pathlib import Path

from cave import Model
from cave.bundle.manifest import read_manifest
from cave.families import family_name
from cave_service.settings import Settings


def load_earlier(settings: Settings, folder: Path) -> Model:
    """A former built-in model, which shares the present one's backbone if it can."""
    if family_name(read_manifest(folder).architecture) == "resnet":  # it has no other precision
        settings = settings.model_copy(update={"precision": "fp32"})
    model = settings.load_model(name=str(folder))
    if model.engine.extractor.device != "cpu":
        model.self_check()
    return model
