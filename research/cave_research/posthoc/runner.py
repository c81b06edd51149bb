"""`cave-train discover`: fit a method to each class, and load it again for `evaluate`."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from cave import Model, OptionError
from cave.bundle.backbone import sha256
from cave.bundle.network import StoredNetwork
from cave.engine import Reading
from cave.errors import quoted
from cave.progress import track
from cave_research.folders import CLASSIFIER
from cave_research.options import DiscoveryOptions, SamOptions
from cave_research.posthoc import storage
from cave_research.posthoc.ace import Ace
from cave_research.posthoc.activations import POST_HOC, PostHoc
from cave_research.posthoc.classifiers import (
    LastTap,
    LinearClassifier,
    ResNetClassifier,
    read_weights,
)
from cave_research.posthoc.hu_mcd import HuMcd
from cave_research.posthoc.segments import Segmenter
from cave_research.posthoc.storage import (
    EXAMPLES,
    OF_A_CLASSIFIER,
    ClassFacts,
    ConceptFacts,
    Discovery,
    Gallery,
    example,
    render_pages,
)
from cave_training.data import sampling
from cave_training.data.dataset import TRAIN, Dataset, Object
from cave_training.data.reader import read_dataset
from cave_training.data.source import Source
from cave_training.errors import DataError
from cave_training.features.backbones.registry import rebuilt_network
from cave_training.features.views import read_object
from cave_training.folders import work_folder
from cave_training.geometry.volumes import align

Finder = Ace | HuMcd | PostHoc


def discover(
    model: Model,
    data: Source,
    out: Path,
    options: DiscoveryOptions,
    classifier: Path | None = None,
    work: Path | None = None,
) -> Discovery:
    if classifier and options.method not in OF_A_CLASSIFIER:
        raise OptionError(f"{options.method} explains --model, so drop --classifier")
    dataset = read_dataset(data)
    own = dataset.classes if classifier else None
    dataset = dataset if classifier else align(dataset, model.bundle)
    objects = _objects(dataset, own or model.classes, options)
    method = _method(model, options, classifier, own, work)

    def readings(name: str, doing: str) -> Iterator[Reading]:
        for item in track(objects[name], f"{doing}: {name}"):
            yield read_object(model.engine, item, traceable=True)

    classes, galleries = {}, {}
    for name in objects:
        size = options.min_size if isinstance(method, HuMcd) else options.concepts
        method.fit(name, readings(name, "Fitting"), size, options.seed)
        classes[name], galleries[name] = _describe(method, name, readings(name, "Describing"))
    about = {"name": model.name, "version": model.version}
    prints = {"data": dataset.fingerprint()[:6]}
    if classifier:
        prints["classifier"] = sha256(classifier)[:6]
    discovery = Discovery(
        options=options, model=about, own_classifier=own, fingerprints=prints, classes=classes
    )
    pages = render_pages(discovery, galleries)
    storage.write_discovery(out, discovery, method.concepts, pages, classifier)
    return discovery


def load_finder(folder: Path, model: Model, work: Path | None) -> tuple[Finder, Discovery]:
    discovery, concepts = storage.read_discovery(folder)
    own = discovery.own_classifier
    if not own and discovery.model["version"] != model.version:
        raise OptionError(
            f"{folder} was discovered on version {discovery.model['version']} of "
            f"{discovery.model['name']}: evaluate that model, or run `discover` again"
        )
    classifier = folder / CLASSIFIER if own else None
    method = _method(model, discovery.options, classifier, own, work)
    method.concepts = concepts
    return method, discovery


def _method(
    model: Model,
    options: DiscoveryOptions,
    file: Path | None,
    classes: list[str] | None,
    work: Path | None,
) -> Finder:
    if options.method not in OF_A_CLASSIFIER:
        return POST_HOC[options.method](model)
    classifier = _own(file, classes or model.classes) if file else _baseline(model)
    if options.method == "ace":
        return Ace(classifier)
    sam = SamOptions(**options.model_dump(include=set(SamOptions.model_fields)))
    return HuMcd(classifier, Segmenter(sam, work_folder(work)), options.masking)


def _own(file: Path, classes: list[str]) -> LinearClassifier:
    weights = read_weights(file)
    try:
        return ResNetClassifier(weights, classes)
    except OptionError as error:
        raise OptionError(f"{file}: {error}") from None


def _baseline(model: Model) -> LinearClassifier:
    """Return the bundle's frozen backbone, with the linear head that was trained beside CAVE."""
    if not (baseline := model.bundle.baseline()):
        raise OptionError(
            f"{model.name} holds no linear classifier, as its backbone was trained: "
            "give a ResNet's weights with --classifier"
        )
    body = LastTap(rebuilt_network(StoredNetwork.of(model.bundle)).frozen_backbone())
    return LinearClassifier(body, baseline["weight"], baseline["bias"], model.classes)


def _objects(
    dataset: Dataset, known: list[str], options: DiscoveryOptions
) -> dict[str, list[Object]]:
    spelling = {name.casefold(): name for name in known}
    objects = {}
    for wanted in options.classes or dataset.classes:
        if not (name := spelling.get(wanted.casefold())):
            own = "--model or --classifier" if options.method in OF_A_CLASSIFIER else "--model"
            raise OptionError(
                f"the classifier has no class {quoted(wanted)}, only {', '.join(known)}: choose "
                f"among those with --classes, or give your own {own}"
            )
        objects[name] = sampling.sample(
            dataset.objects_in(TRAIN, name), options.sample, options.seed
        )
        if not objects[name]:
            raise DataError(f"the class {quoted(name)} has no object in the train split")
    return objects


def _describe(method: Finder, name: str, readings: Iterable[Reading]) -> tuple[ClassFacts, Gallery]:
    importances, photos = defaultdict(list), 0
    gallery: Gallery = defaultdict(list)
    for photos, reading in enumerate(readings, 1):
        for index, found in method.explain(reading, name).items():
            importances[index].append(found.importance)
            entry = float(found.map.max()), photos, example(reading, found.map)
            gallery[index] = heapq.nlargest(EXAMPLES, [*gallery[index], entry])
    spaces = method.spaces(name) if isinstance(method, HuMcd) else None
    count = spaces.owners.max() + 1 if spaces else max(importances, default=-1) + 1
    concepts = [
        ConceptFacts(importance=np.mean(importances[i] or 0), presence=len(importances[i]) / photos)
        for i in range(count)
    ]
    facts = ClassFacts(photos=photos, concepts=concepts)
    if spaces and isinstance(method, HuMcd):
        sizes, weight = method.concepts[name]["sizes"].tolist(), method.weight(name)
        facts.segments, facts.clusters = sum(sizes), len(sizes)
        facts.completeness, shares = spaces.completeness(weight), spaces.shares(weight).tolist()
        for index, concept in enumerate(facts.concepts):
            concept.segments, concept.share = sizes[index], shares[index]
            concept.dimensions = int((spaces.owners == index).sum())
    return facts, gallery
