"""A loaded model: classify a photo, or explain it."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import numpy as np
from PIL import Image

from cave import answers, known_answer
from cave.answers import Classification, ExplainedConcept, FoundObject
from cave.bundle.atlas import ClassAtlas
from cave.bundle.reading import Bundle, locate
from cave.close_ups.engine import CloseUpReading
from cave.close_ups.viewpoints import azimuth_of, layout_of
from cave.contrast import contest
from cave.engine import Reading
from cave.explanation import Explanation
from cave.extractor.network import Precision
from cave.findings import findings_of
from cave.geometry.camera import Pose
from cave.geometry.pose import estimate_pose
from cave.graph.sessions import Device
from cave.graph.threads import one_blas_thread
from cave.objects import find_objects
from cave.options import (
    Classifier,
    ClassifyOptions,
    ExplainOptions,
    Request,
    resolve,
    taking,
)
from cave.photos.box import Box, resolve_box
from cave.photos.decoding import Limits, Photo, PhotoSource
from cave.photos.framing import view_size
from cave.photos.hiding import Greyed
from cave.pictures.lettering import font
from cave.scorecard import Scorecard
from cave.summary import others_than, summarise
from cave.verdict import concepts_of, decide, judge, parts_of
from cave.version import __version__
from cave.what_if import WhatIf

LARGE = 25_000_000  # pixels; such photos are decoded one at a time, however many threads call


def load(
    model: str | os.PathLike[str] | None = None,
    device: Device = "auto",
    *,
    limits: Limits | None = None,
    threads: int = 0,
    batch: int = 0,
    precision: Precision = "fp32",
) -> "Model":
    """Load the built-in model, a name in the model store, or a bundle's folder.

    `threads` is how many CPU threads one photo uses; 0 is one for each core. `batch` is how many
    concurrent calls may share a pass through the network; 0 is 8 on a GPU, and 1 on a CPU.
    `precision` may be "int8" for a CPU or "fp16" for a GPU, for a model with a DINOv2 backbone.
    """
    bundle = Bundle(locate(model))
    return Model(bundle, device, limits=limits, threads=threads, batch=batch, precision=precision)


class Model(Classifier):
    """A loaded model. It holds no state between calls, so threads may share it."""

    def __init__(
        self,
        bundle: Bundle,
        device: Device = "auto",
        *,
        limits: Limits | None = None,
        threads: int = 0,
        batch: int = 0,
        precision: Precision = "fp32",
    ) -> None:
        manifest = bundle.manifest
        font(12)  # a wrong CAVE_FONT must show now, and not in the first picture
        self.bundle, self.limits = bundle, limits or Limits()
        self.name, self.version, self.classes = manifest.name, manifest.version, manifest.classes
        self.concepts_per_class = bundle.head.most_concepts
        self.most_listed = bundle.head.most_listed
        self.engine = bundle.start(device=device, threads=threads, batch=batch, precision=precision)
        self._large = threading.Lock()
        self.at_once = 2 * self.engine.extractor.batch  # one batch is decoded while another runs

    @taking(ClassifyOptions)
    def classify(self, photo: PhotoSource, options: ClassifyOptions) -> Classification:
        """Classify `photo`, or its `box`, and list the strongest `concepts` (5) of `target`.

        `objects` also looks for separate objects in it, and classifies each in its own box.
        `versus` contrasts the target with another class, `hide` answers with some pixels greyed,
        and `verify` measures what hiding each listed concept does. `miss_rate` adds a decision.
        """
        return self._classify(photo, options, traceable=False)[0]

    @taking(ExplainOptions)
    @one_blas_thread
    def explain(self, photo: PhotoSource, options: ExplainOptions) -> Explanation:
        """Classify `photo` as `classify` does, and add a heatmap for each concept listed.

        `exact` gives each concept a backward pass of its own, instead of sharing its class's.
        """
        answer, reading = self._classify(photo, options, traceable=True)
        start = time.perf_counter()
        indices = [concept.index for concept in answer.concepts]
        target = self.classes.index(answer.target)
        maps = self.engine.maps(reading, target, indices, options.exact)
        explained = []
        for concept, canvas_map in zip(answer.concepts, maps, strict=True):
            heatmap, padding = reading.frame.to_view(canvas_map)
            relevance = float(heatmap.sum(dtype=np.float64))
            explained.append(
                ExplainedConcept(
                    **vars(concept), relevance=relevance, padding=padding, heatmap=heatmap
                )
            )
        expected, attributed, padding = (
            float(sum(getattr(concept, part) for concept in explained))
            for part in ("contribution", "relevance", "padding")
        )
        error = abs(expected - attributed - padding) / expected if expected else 0.0
        card = Scorecard(reading, self.bundle.atlas, target)
        answer = replace(answer, parts=card.illustrated(answer.parts))
        if contrast := answer.contrast:
            rival = self.classes.index(contrast.rival)
            contrast = replace(
                contrast, heatmaps=contest(self.engine, reading, target, rival).maps()
            )
            answer = replace(answer, contrast=card.contrasted(contrast, rival, pictures=True))
        seconds = answer.seconds | {"relevance": time.perf_counter() - start}
        return Explanation(
            **vars(replace(answer, concepts=tuple(explained), seconds=seconds)),
            region=reading.frame.region,
            conservation=answers.Conservation(expected, attributed, padding, error),
            view=reading.view,
            box=None if options.box is None else reading.frame.box,
        )

    def preview(self, photo: PhotoSource) -> Image.Image:
        """Return the photo as the model sees it: upright, in sRGB, and at most 1,024 px long."""
        with self._opened(photo) as opened:
            return opened.crop(
                Box(0, 0, *opened.size), view_size(opened.size), self.engine.framing.levels
            )

    def self_check(self) -> known_answer.Errors:
        """Raise a DeviceError unless this device answers the model's known input rightly.

        The CPU's answer stands in for what an earlier release did not store, or traced otherwise.
        """
        if not known_answer.is_current(self.bundle.known):
            on_cpu = self.engine.extractor.device == "cpu"
            reference = self.engine if on_cpu else self.bundle.start(device="cpu")
            self.bundle.known = known_answer.completed(self.bundle.known, reference)
        assert self.bundle.known
        return known_answer.check(self.engine, self.bundle.known)

    def atlas(self, name: str) -> ClassAtlas:
        """Return a class's mesh and concepts."""
        label, atlas = self.class_index(name), self.bundle.atlas
        return replace(atlas[label], picture=atlas.renders[label, None])

    def check(self, options: ClassifyOptions) -> Request:
        """Check the options for every fault that needs no photo, and return them resolved."""
        return resolve(options, self, self.bundle.atlas, self.engine.head)

    @contextmanager
    def _opened(self, source: PhotoSource) -> Iterator[Photo]:
        with ExitStack() as turn:
            yield Photo(
                source, self.limits, lambda n: n > LARGE and turn.enter_context(self._large)
            )

    @one_blas_thread
    def _classify(
        self, source: PhotoSource, options: ClassifyOptions, traceable: bool
    ) -> tuple[Classification, Reading]:
        request, start = self.check(options), time.perf_counter()
        engine, count = self.engine, request.listed
        if request.threshold is not None:
            lowered = engine.head.calibration.model_copy(update={"threshold": request.threshold})
            engine = replace(engine, head=replace(engine.head, calibration=lowered))
        with self._opened(source) as photo:
            opening = time.perf_counter() - start
            box, atlas, hidden = resolve_box(options.box, photo.size), self.bundle.atlas, None
            self.limits.check_tiles(engine.passes(photo.size, box))
            whole = photo = Greyed(photo) if request.hide or options.verify else photo
            reading = engine.read(photo, box, traceable and not request.hide)
            verdict = judge(engine.head, reading)
            label = verdict.nearest if request.target is None else request.target
            what_if = WhatIf(reading, atlas, request.hide, label)
            if request.hide:
                boxes = tuple(what_if.boxes())
                hidden = answers.Hidden(boxes, verdict.label, verdict.confidence, verdict.logits)
                reading = engine.read(photo := Greyed(whole, boxes), box, traceable)
                verdict = judge(engine.head, reading)
                label = verdict.nearest if request.target is None else request.target
            page = atlas[label]
            parts = parts_of(concepts := concepts_of(reading, page, label), page)
            if request.hide:
                concepts, parts = what_if.marked(concepts, label), what_if.marked(parts, label)
            if options.verify:
                concepts = what_if.measured(concepts, count, engine, whole, reading, label)
                parts = what_if.measured(parts, count, engine, whole, reading, label)
            image, found = answers.ImageInfo(*photo.size, photo.sha256), None
            if options.objects:
                readings = find_objects(engine, photo, reading)
                found = tuple(self._object(each, count, options.pose) for each in readings)
            findings = findings_of(engine.head, reading, photo)
            if findings and not verdict.label:  # What is no part at all has no defect.
                findings = ()
            del photo, whole  # This frees its pixels before the next large photo is decoded.

        contrast = decision = pose = None
        if options.pose or options.versus is not None:
            pose = self._pose(reading, label, options.box is not None)
        rates = request.miss_rate, request.false_alarm_rate
        if any(rates) or not hidden:  # A what-if is no decision, unless one is asked for.
            chances = np.array(list(verdict.probabilities.values()))
            decision = decide(engine.head, chances, verdict.label is not None, *rates)
        card, rival = Scorecard(reading, atlas, label), request.rival
        if rival is None or rival == label:
            rival = self.classes.index([*others_than(page.name, verdict), page.name][0])
        if options.versus is not None:
            contrast = contest(engine, reading, label, rival).contrast(page, atlas[rival], pose)
            contrast = card.contrasted(contrast, rival, pictures=False)
        answer = Classification(
            model=answers.ModelInfo(self.name, self.version, self.bundle.manifest.terms),
            engine=answers.EngineInfo(
                __version__, engine.extractor.provider, engine.extractor.precision
            ),
            image=image,
            label=verdict.label,
            confidence=verdict.confidence,
            recognition=verdict.recognition,
            logits=verdict.logits,
            probabilities=verdict.probabilities,
            similarities=verdict.similarities,
            target=page.name,
            concepts=concepts[:count],
            parts=card.described(parts),
            contrast=contrast,
            hidden=hidden,
            findings=findings,
            decision=decision,
            pose=pose if options.pose else None,
            seconds=reading.seconds | {"decode": opening + reading.seconds["decode"]},
            objects=found,
        )
        needed = engine.head.calibration.least_area if reading.match.too_small else 0
        summary = summarise(answer, page.plurals, what_if.names, needed, [*card.differences(rival)])
        return replace(answer, summary=summary), reading

    def _object(self, reading: Reading, count: int, pose: bool) -> FoundObject:
        probabilities = self.engine.head.calibration.probabilities(reading.match.logits)
        label = int(probabilities.argmax())
        return FoundObject(
            box=reading.frame.box,
            label=self.classes[label],
            confidence=float(probabilities[label]),
            concepts=concepts_of(reading, self.bundle.atlas[label], label, count),
            pose=self._pose(reading, label, boxed=True) if pose else None,
        )

    def _pose(self, reading: Reading, label: int, boxed: bool) -> Pose | None:
        """Estimate the pose, or return None for a flat class, or with no box and no match."""
        page = self.bundle.atlas[label]
        if isinstance(reading, CloseUpReading) and page.compass is not None and page.shape:
            scores = page.compass @ layout_of(reading.found).ravel()
            return Pose(round(azimuth_of(scores), 1), page.shape.elevation)
        frame, volume = reading.frame, self.bundle.volumes.get(self.classes[label])
        won = reading.match.won_by(label)
        if not volume or volume.shape.flat or not (boxed or won.any()):
            return None
        box = frame.box if boxed else reading.grid.bounds(won)
        return estimate_pose(reading.features, frame, box, volume.shape, volume.features)[0]
