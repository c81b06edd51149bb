"""SigLIP, the image-text model that teaches LF-CBM."""

from typing import Any

from cave.errors import quoted
from cave_training.errors import RecipeError

MODEL, REVISION = "google/siglip-base-patch16-224", "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed"


def load_siglip(purpose: str, way_round: str) -> tuple[Any, Any]:
    """Load the SigLIP model and its processor."""
    from transformers import AutoModel, AutoProcessor  # slow to import

    try:
        model = AutoModel.from_pretrained(MODEL, revision=REVISION).eval()
        return model, AutoProcessor.from_pretrained(MODEL, revision=REVISION)
    except OSError as error:
        raise RecipeError(
            f"cannot load {MODEL}, {purpose} ({quoted(error, 200)}): "
            f"connect to Hugging Face, or {way_round}"
        ) from None
