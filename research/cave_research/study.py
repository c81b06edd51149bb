"""The part of `cave-train evaluate` that compares CAVE with other methods, and with itself."""

from collections.abc import Collection
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from cave import OptionError
from cave.bundle.network import StoredNetwork
from cave.bundle.reading import Bundle
from cave.engine import CellEngine
from cave_research.ablations import dictionaries
from cave_research.ablations.clusters import measure_clusters
from cave_research.ablations.randomisation import measure_randomisation
from cave_research.attribution import attribute_by, find_function
from cave_research.attribution.gradients import DIFFERENTIABLE
from cave_research.faithfulness import measure_faithfulness
from cave_research.masking import MaskedCave
from cave_research.plots import PLOTS
from cave_training.data.dataset import TRAIN, Dataset
from cave_training.data.sampling import sample
from cave_training.evaluation.accuracy import record_accuracy
from cave_training.evaluation.conditions import BY_CAMERA, CLEAN
from cave_training.evaluation.figures import Figure, Results
from cave_training.evaluation.options import OURS, VANILLA, Options
from cave_training.evaluation.trial import Trial
from cave_training.features.backbones.registry import can_rebuild, rebuilt_network
from cave_training.methods.cave import Cave


class PaperStudy:
    """The implementation of `cave_training.evaluation.study.Study`."""

    def __init__(self, bundle: Bundle, options: Options, work: Path | None) -> None:
        if options.dense and (options.concepts or options.extraction):
            raise OptionError(
                "--dense has no concepts to extract: drop --concepts and --extraction"
            )
        find_function(options.attribution)
        self._bundle, self._options, self.other = bundle, options, None
        self._network = cache(partial(rebuilt_network, StoredNetwork.of(bundle)))
        self.conserving, self.plots = [OURS], PLOTS
        if can_rebuild(bundle.manifest.architecture) and isinstance(bundle.head, DIFFERENTIABLE):
            self.conserving.append(VANILLA)
        if options.method != "cave":
            from cave_research.loading import load_method  # The rivals are slow to import.

            self.other = load_method(options.method, bundle, work)

    def ablated(self, cave: Cave, results: Results) -> Cave:
        bundle, options, engine, variant = self._bundle, self._options, cave.engine, None
        if options.dense:
            variant = dictionaries.dense(bundle)
        elif options.concepts or options.extraction:
            count, method = options.concepts or bundle.head.most_concepts, options.extraction
            variant = dictionaries.extract(bundle, method or "kmeans", count, options.seed)
        if variant:
            engine = replace(engine, head=variant.head)
            results.notes.append(
                "Calibration and the threshold were fitted for the bundle's own concepts, "
                "not these."
            )
        sweep = "dictionaries" in options.measure
        swept = dictionaries.sweep(bundle, options.seed) if sweep else {}
        for suffix, each in {"": variant, **{f".{name}": v for name, v in swept.items()}}.items():
            if each and each.sparsity is not None and each.fdd is not None:
                for figure, value in ("sparsity", each.sparsity), ("fdd", each.fdd):
                    results.figures[figure + suffix] = Figure(value=value, n=len(cave.classes))
        return replace(
            cave,
            engine=engine,
            variants={name: each.head for name, each in swept.items()},
            masked=MaskedCave(engine, self._network).logits,
        )

    def traced(self, trial: Trial, attribution: str) -> Trial:
        if not isinstance(cave := trial.method, Cave):
            return trial
        attribute = attribute_by(attribution, cave.engine.head, self._network)
        return replace(trial, method=replace(cave, attribute=attribute, top=self._options.top))

    def measure(
        self, trial: Trial, dataset: Dataset, wanted: Collection[str], results: Results
    ) -> None:
        options, cave = self._options, trial.method if isinstance(trial.method, Cave) else None
        sampled = sample(trial.objects, options.sample, options.seed)
        if "framing" in wanted:
            _measure_framing(trial, results)
        if "faithfulness" in wanted:
            # Where cells pay by lead, the order by contribution already takes it in.
            leads = bool(cave and cave.engine.head.payment == "match")
            maskings = options.masking or (self.other and self.other.masking) or ("colour",)
            traced = self.traced(trial, options.attribution)
            measure_faithfulness(traced, results, sampled, maskings, leads)
        if cave and "randomisation" in wanted and not isinstance(cave.engine, CellEngine):
            results.skipped["randomisation"] = "it needs a model that scores cells"
        elif cave and "randomisation" in wanted and isinstance(cave.engine, CellEngine):
            stored, few = StoredNetwork.of(self._bundle), sample(sampled, 1, options.seed)
            measure_randomisation(trial, cave.engine, stored, results, few, options.seed)
        if cave and "clusters" in wanted:
            scored, labels = set(trial.objects), {item.label for item in trial.objects}
            others = [o for o in dataset.objects_in(TRAIN) if o.label in labels and o not in scored]
            training = sample(others, options.sample, options.seed)
            gaussians = dictionaries.learnt_gaussians(self._bundle, cave.engine.head.most_concepts)
            measure_clusters(trial, cave.engine, results, training, sampled, gaussians)


def _measure_framing(trial: Trial, results: Results) -> None:
    """Measure what is lost by framing from the box, as serving must, and not as the paper does."""
    if posed := [item for item in trial.objects if item.camera and not item.rough]:
        record_accuracy(results, BY_CAMERA, trial.score(posed, BY_CAMERA))
        record_accuracy(results, "box_framed", trial.score(posed, CLEAN))
    else:
        results.skipped["framing"] = "it needs viewpoints"
