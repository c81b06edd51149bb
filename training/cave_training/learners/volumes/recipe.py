"""The settings of the `volumes` learner. docs/training.md explains each."""

from pathlib import Path
from typing import Literal

from pydantic import Field, model_validator

from cave.head.matching import Payment
from cave_training.data.geometry.volumes import Shapes
from cave_training.recipes import Count, Positive, Recipe, Settings, Share, Values, Weight


class Augmentation(Settings):
    """How training draws views from photos."""

    placement: Literal["box", "camera"]
    balance: Share
    flip: bool
    jitter: float = Field(ge=0, le=0.5)
    grey: Share
    scenes: Share
    backgrounds: float = Field(ge=0, le=0.5)
    occluded: Share
    blanks: float = Field(0, ge=0, le=0.5)
    cutouts: float = Field(0, ge=0, le=0.5)
    renders: float = Field(0, ge=0, le=0.5)
    drawings: Share = 0


class VolumesRecipe(Shapes, Recipe):
    fit: str = "volumes"
    train_backbone: bool
    decoder: Literal["quick", "paper"]
    dropout: float = Field(ge=0, lt=1)
    half_weights: bool

    learn_gaussians: bool = False
    symmetric: bool = False
    concepts: Count
    background_concepts: int = Field(ge=0)
    min_visibility: Share = 0.1
    split_idle: bool
    payment: Payment = "match"

    epochs: Count
    batch_size: int = Field(ge=2)
    accumulate: Count
    echoes: Count = 1
    cached_views: int = Field(0, ge=0)
    schedule: Literal["one-cycle", "step"]
    learning_rate: Positive
    weight_decay: Weight
    settle: Share

    temperature: Positive = 0.07
    momentum: float = Field(0.9, ge=0, lt=1)
    neighbourhood: Weight = 0.08
    queue_size: Count = 2560
    queue_cells: Count = 5
    queue_weight: Positive = 0.005
    repulsion_weight: Weight = 0.1
    gaussians_per_view: Count
    concept_weight: Weight
    cell_weight: Weight
    vote_weight: Weight
    viewpoint_weight: Weight = 0
    part_weight: Weight = 0
    box_weight: Weight = 0
    cell_stride: int = Field(1, ge=1, le=4)

    views: Augmentation

    @model_validator(mode="after")
    def _consistent(self) -> "VolumesRecipe":
        if self.gaussians < max(self.concepts, 12):
            raise ValueError("gaussians must be at least 12, and no fewer than concepts")
        if self.poses == "none" and (self.meshes or self.views.placement == "camera"):
            raise ValueError("--poses none has no 3D: drop meshes, and set views.placement=box")
        return self

    def without_paths(self) -> Values:
        meshes = {name: Path(path).name for name, path in self.meshes.items()}
        return super().without_paths() | {"meshes": meshes}
