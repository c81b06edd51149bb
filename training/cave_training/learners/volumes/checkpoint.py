"""The state of a run between epochs, so that the same command can resume it."""

import io
from pathlib import Path

import torch

from cave.errors import OutputError
from cave.outputs.staging import put_files
from cave_training.backbones import ranks
from cave_training.errors import CheckpointError
from cave_training.learners.volumes.model import VolumeModel

CHECKPOINT_VERSION = 1


def save_checkpoint(
    path: Path, epochs: int, model: VolumeModel, optimiser: torch.optim.Optimizer
) -> None:
    frozen = () if model.recipe.train_backbone else ("network.backbone.",)
    state = {k: v for k, v in model.state_dict().items() if not k.startswith(frozen)}
    content = {
        "version": CHECKPOINT_VERSION,
        "epochs": epochs,
        "learner": state,
        "optimiser": optimiser.state_dict(),
    }
    torch.save(content, stored := io.BytesIO())
    try:
        put_files({path: stored.getvalue()})
    except OutputError as error:
        raise CheckpointError(f"{error}: make room, or give --work another folder") from None


def load_checkpoint(path: Path, model: VolumeModel, optimiser: torch.optim.Optimizer) -> int:
    """Restore a run if there is one, and return how many epochs it has finished."""
    # Only the first machine has the file.
    if (stored := ranks.from_first(lambda: path.read_bytes() if path.exists() else None)) is None:
        return 0
    try:
        content = torch.load(io.BytesIO(stored), map_location="cpu", weights_only=True)
        version = content["version"]
        if version == CHECKPOINT_VERSION:
            model.load_state_dict(model.state_dict() | content["learner"])
            optimiser.load_state_dict(content["optimiser"])
            return int(content["epochs"])
    except Exception as error:  # torch reports a damaged file in many ways
        raise CheckpointError(
            f"the checkpoint {path} is damaged: delete it to start over"
        ) from error
    raise CheckpointError(f"the checkpoint {path} has version {version}: upgrade cave-xai")
