"""The settings of the `volumes` learner."""

from pathlib import Path
from typing import Literal

from pydantic import Field, model_validator

from cave.head.base import Payment
from cave_training.geometry.volumes import Shapes
from cave_training.recipes import Count, Positive, Recipe, Settings, Share, Values, Weight


class Augmentation(Settings):
    """How training draws views from photos."""

    placement: Literal["box", "camera"]
    """A view is placed by the `box`, as in serving, or by the `camera`: centred, at distance 5."""
    balance: Share
    """With 0, every object is drawn equally often, and with 1, every class is."""
    flip: bool
    """Mirror half of the views, which suits only left-right symmetric classes."""
    jitter: float = Field(ge=0, le=0.5)
    """Each side of the box moves by up to this share."""
    grey: Share
    """The share of views that are made grey."""
    scenes: Share
    """The share of views that show much or all of the photo."""
    backgrounds: float = Field(ge=0, le=0.5)
    """The share of views that show a background photo, which is styled as the others are."""
    occluded: Share
    """The share of views that have ellipses and polygons pasted over them."""
    blanks: float = Field(0, ge=0, le=0.5)
    """The share of views that are a plain colour or noise, and are learnt as background."""
    cutouts: float = Field(0, ge=0, le=0.5)
    """The share of views that are cut out onto a plain ground."""
    renders: float = Field(0, ge=0, le=0.5)
    """The share of views that are renders of the class's mesh, if it has named parts."""
    drawings: Share = 0
    """The share of views that are turned into drawings."""


class VolumesRecipe(Shapes, Recipe):
    fit: str = "volumes"
    train_backbone: bool
    """Whether the backbone learns."""
    decoder: Literal["quick", "paper"]
    dropout: float = Field(ge=0, lt=1)
    """The share of the backbone's channels that are dropped in training."""
    half_weights: bool
    """Store kernels as float16."""

    learn_gaussians: bool = False
    """Learn the Gaussians by gradient, instead of averaging."""
    symmetric: bool = False
    """Tie each Gaussian to its mirror image, if `views.flip` is on."""
    concepts: Count
    """The number of concepts for each class."""
    background_concepts: int = Field(ge=0)
    min_visibility: Share = 0.1
    """A Gaussian seen in fewer of the training objects joins no concept."""
    split_idle: bool
    """Replace concepts that never win, by splitting the busiest."""
    marks: str = ""
    """A CSV of points in the training photos, which teach and name their classes' parts."""
    part_names: dict[str, str] = Field(default_factory=dict)
    """Other names for marked classes' parts: `"boat/bow" = "hull"` merges the two. It needs no
    training."""
    marked_by: Literal["owner", "model"] = "owner"
    """Who named the marks, as the atlas and the card will say."""
    payment: Payment = "match"
    """What a cell pays. It needs no training, so `cave-train concepts` can change it."""
    part_gate: bool = False
    """A cell pays only as far as it shows one part and no other. It needs no training."""
    recognition: Literal["lead", "background"] = "lead"
    """A label needs cells that `lead` all other classes and the background, or only the
    `background`, so that a near tie of two classes is no cause to refuse. It needs no training."""

    epochs: Count
    """An epoch is as many views as there are objects."""
    batch_size: int = Field(ge=2)
    accumulate: Count
    """The weights move after this many batches."""
    echoes: Count = 1
    """The steps that each batch is used for. A frozen backbone runs once for them all."""
    cached_views: int = Field(0, ge=0)
    """The epochs whose views are cached and gone through again. With 0, every view is new."""
    schedule: Literal["one-cycle", "step"]
    """`one-cycle` is AdamW with a warm-up and a cosine. `step` is Adam, at 0.2× after the first
    epoch, as in NOVUM's code; Table G1's repeated decay would stop learning by epoch 50."""
    learning_rate: Positive
    weight_decay: Weight
    settle: Share
    """The last share of epochs, in which averaged Gaussians and their concepts stay fixed."""

    temperature: Positive = 0.07
    """The temperature of the contrastive loss, F.1 in the paper."""
    momentum: float = Field(0.9, ge=0, lt=1)
    """The momentum of the Gaussians' running averages."""
    neighbourhood: Weight = 0.08
    """Gaussians this close, as a share of the diagonal, are not each other's negatives."""
    queue_size: Count = 2560
    """The length of the bank of background cells."""
    queue_cells: Count = 5
    """The number of background cells that the bank takes from each view."""
    queue_weight: Positive = 0.005
    """The weight of the bank of background cells in F.1."""
    repulsion_weight: Weight = 0.1
    """The weight of the loss on the mean cosine of background cells to Gaussians."""
    gaussians_per_view: Count
    """The most Gaussians that enter F.1 from one view."""
    concept_weight: Weight
    """This loss and the next five are ours. A Gaussian's cell should go to its concept. Keep it on
    with the next two, or one concept comes to win the whole object."""
    cell_weight: Weight
    """Each cell should go to its object's class, or to background."""
    vote_weight: Weight
    """The cells in the box should elect the class."""
    viewpoint_weight: Weight = 0
    """The volume should match the features best at the labelled viewpoint."""
    part_weight: Weight = 0
    """A cell should go to a concept of its part."""
    box_weight: Weight = 0
    """A cell should know its object's box."""
    cell_stride: int = Field(1, ge=1, le=4)
    """The cell, vote, part and box losses read one cell in this many, across and down."""

    views: Augmentation

    @model_validator(mode="after")
    def _consistent(self) -> "VolumesRecipe":
        if self.gaussians < max(self.concepts, 12):
            raise ValueError("gaussians must be at least 12, and no fewer than concepts")
        if self.poses == "none" and (self.meshes or self.views.placement == "camera"):
            raise ValueError("--poses none has no 3D: drop meshes, and set views.placement=box")
        if self.marks and not self.part_weight:
            raise ValueError("marks need a part_weight above 0")
        return self

    def without_paths(self) -> Values:
        meshes = {name: Path(path).name for name, path in self.meshes.items()}
        return super().without_paths() | {"meshes": meshes, "marks": Path(self.marks).name}
