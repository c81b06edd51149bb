"""What an evaluation needs of the research package, for the options that reproduce the paper."""

from collections.abc import Collection
from typing import Protocol

from cave_training.data.dataset import Dataset
from cave_training.evaluation.figures import Results
from cave_training.evaluation.report.plots import Plots
from cave_training.evaluation.trial import Trial
from cave_training.methods.cave import Cave
from cave_training.methods.protocol import OtherMethod


class Study(Protocol):
    """The research side of an evaluation. It takes and checks a bundle, options and work folder."""

    other: OtherMethod | None  # This is what `--method` names, unless that is CAVE.
    conserving: list[str]  # These attribution methods' conservation can be compared.
    plots: Plots  # The report draws these too, where their figures were measured.

    def ablated(self, cave: Cave, results: Results) -> Cave:
        """Return CAVE with the concepts that the options ask for."""

    def traced(self, trial: Trial, attribution: str) -> Trial:
        """Return the trial with CAVE's maps made by that attribution method."""

    def measure(
        self, trial: Trial, dataset: Dataset, wanted: Collection[str], results: Results
    ) -> None:
        """Take those of the `wanted` measures that are only for research."""
