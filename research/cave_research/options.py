"""The options of `discover` and `rivals`, which their output folders record."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveInt
from typer import Option

from cave_training.arguments import Items, Seed
from cave_training.methods.protocol import Masking
from cave_training.recipes import Settings


class SamOptions(Settings):
    sam: Annotated[str, Option(help="On the hub, or a folder.")] = "facebook/sam-vit-base"
    sam_size: Annotated[
        int,
        Field(ge=224, le=1024, multiple_of=16),
        Option(help="The side that SAM reads; 448 suits a CPU."),
    ] = 1024
    sam_points: Annotated[
        int, Field(ge=1, le=64), Option(help="Prompts along each side of a photo.")
    ] = 16


class DiscoveryOptions(SamOptions):
    method: Annotated[
        Literal["hu-mcd", "ace", "craft", "ice", "mcd", "pcx"],
        Option(help="What finds the concepts."),
    ] = "hu-mcd"
    classes: Annotated[Items[str], Option(help="Only these classes, separated by commas.")] = ()
    sample: Annotated[NonNegativeInt, Option(help="Training objects of each class; 0 is all.")] = (
        400
    )
    seed: Annotated[Seed, Option(help="For samples and clustering.")] = 0
    concepts: Annotated[PositiveInt, Option(help="For each class; hu-mcd chooses its own.")] = 20
    masking: Annotated[Masking, Option(help="hu-mcd: how a segment is shown alone.")] = "input"
    min_size: Annotated[
        NonNegativeInt, Option(help="hu-mcd: a concept has more segments than this.")
    ] = 50


class RivalOptions(Settings):
    views: Annotated[int, Field(ge=20), Option(help="How many of the model's training views.")] = (
        3000
    )
    epochs: Annotated[PositiveInt, Option(help="Passes over those views.")] = 10
    concepts: Annotated[PositiveInt, Option(help="Prototypes for each class.")] = 20
    seed: Annotated[Seed, Option(help="For the heads' first weights, and the batches.")] = 0
