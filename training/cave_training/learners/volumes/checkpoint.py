"""The state of a run between epochs, so that the same command can resume it."""

import io
import json
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import torch

from cave.bundle.backbone import sha256
from cave.errors import OutputError
from cave.outputs.staging import put_files
from cave_training.errors import CheckpointError
from cave_training.features import ranks
from cave_training.features.backbones.registry import hub_revision, local_files
from cave_training.folders import work_file
from cave_training.learners.training_set import TrainingSet
from cave_training.learners.volumes.model import VolumeModel
from cave_training.learners.volumes.recipe import VolumesRecipe

CHECKPOINT_VERSION = 3  # It is part of a checkpoint's name, so no other version is ever opened.
# These keys are left out of that name: they change no weight, or count by their files' contents.
_LEFT_OUT = {
    "credit",
    "terms",
    "examples",
    "split_idle",
    "doubt",
    "backbone",
    "meshes",
    "marks",
    "marked_by",
    "part_names",
    "part_gate",
    "payment",
    "recognition",
}


def checkpoint_path(work: Path | None, data: TrainingSet, recipe: VolumesRecipe) -> Path:
    """Return a path named by all that decides the fit, so that only the same run is resumed."""
    dataset, files = data.dataset, local_files(recipe.backbone)
    facts: list[object] = [CHECKPOINT_VERSION, recipe.model_dump(exclude=_LEFT_OUT)]
    facts += [dataset.fingerprint(), [item.outlined for item in dataset.objects]]
    facts += [list(map(sha256, files)) or hub_revision(recipe.backbone)]
    facts += [(item.key, item.marks) for item in dataset.objects if item.marks]
    arrays = [shape.positions for shape in data.shapes.values()]
    if recipe.part_weight or recipe.views.renders:  # Unused parts must not restart a run.
        masks = {p.mask: "" for item in dataset.objects for p in item.parts if p.mask}
        masks = {path: sha256(path) for path in masks}
        for item in dataset.objects:
            facts += [(p.name, p.box, p.value, p.mask and masks[p.mask]) for p in item.parts]
            facts += [item.keypoints]
        for mesh, _ in data.meshes.values():
            facts += [mesh.part_names]
            arrays += [mesh.vertices, mesh.faces, mesh.parts]  # type: ignore[list-item]
    # They are rounded, since another processor may compute a volume's last digit differently.
    facts += [(np.round(values.astype(float), 4) + 0).tolist() for values in arrays]
    return work_file(work, json.dumps(facts, sort_keys=True), ".pt")


def save_checkpoint(
    path: Path, epochs: int, model: VolumeModel, optimiser: torch.optim.Optimizer
) -> None:
    frozen = () if model.recipe.train_backbone else ("network.backbone.",)
    state = {k: v for k, v in model.state_dict().items() if not k.startswith(frozen)}
    content = {"epochs": epochs, "learner": state, "optimiser": optimiser.state_dict()}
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
        if name := ZipFile(io.BytesIO(stored)).testzip():  # torch itself checks nothing
            raise ValueError(f"the checksum of {name} is wrong")
        content = torch.load(io.BytesIO(stored), map_location="cpu", weights_only=True)
        model.load_state_dict(model.state_dict() | content["learner"])
        optimiser.load_state_dict(content["optimiser"])
        return int(content["epochs"])
    except Exception as error:  # torch reports a damaged file in many ways
        raise CheckpointError(
            f"the checkpoint {path} is damaged: delete it to start over"
        ) from error
