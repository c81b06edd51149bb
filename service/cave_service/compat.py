"""All that the service does only for the sake of earlier releases."""

from pathlib import Path

from cave import Model
from cave_service.settings import Settings


def load_earlier(settings: Settings, folder: Path) -> Model:
    """A former built-in model, at the precision that it had, so that its answers are the same."""
    model = settings.model_copy(update={"precision": "fp32"}).load_model(name=str(folder))
    if model.engine.extractor.device != "cpu":
        model.self_check()
    return model
