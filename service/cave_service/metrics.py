"""Prometheus metrics. Labels take only values that we chose, so their number is bounded."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from cave import Classification, Model

_CONFIDENCES = (0.3, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_SCORES = (0.025, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        ours: dict[str, Any] = {"namespace": "cave", "registry": self.registry}
        self.requests = Counter("requests", "Requests answered", ["route", "status"], **ours)
        self.request_seconds = Histogram(
            "request_seconds", "Time to answer", ["route"], buckets=_SECONDS, **ours
        )
        self.stage_seconds = Histogram(
            "stage_seconds", "Time in each stage", ["lane", "stage"], buckets=_SECONDS, **ours
        )
        self.queue_depth = Gauge("queue_depth", "Requests waiting for a worker", ["lane"], **ours)
        self.refusals = Counter("refusals", "Errors answered, by their code", ["code"], **ours)
        self.cache = Counter("cache_lookups", "Mesh lookups", ["result"], **ours)
        self.redis_failures = Counter("redis_failures", "Redis calls that failed", **ours)
        self.conservation_error = Histogram(
            "conservation_error",
            "Relevance unaccounted for, as a share of an explanation's",
            buckets=(1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2),
            **ours,
        )
        model = ["model", "version"]
        self.answers = Counter("answers", "Photos answered", [*model, "label"], **ours)
        self.decisions = Counter(
            "decisions", "Decisions, by their outcome", [*model, "outcome"], **ours
        )
        self.confidence = Histogram(
            "confidence", "The highest probability", model, buckets=_CONFIDENCES, **ours
        )
        self.recognition = Histogram(
            "recognition", "The recognition score", model, buckets=_SCORES, **ours
        )
        self.calibrated = Gauge(
            "calibrated", "The model's own figures from calibration", [*model, "figure"], **ours
        )
        self.reloads = Counter("reloads", "Bundles read again", ["result"], **ours)
        for result in "done", "failed":
            self.reloads.labels(result)

    def describe(self, models: Sequence[Model]) -> None:
        """Start these models' counts at zero. A replaced one keeps its counts."""
        self.calibrated.clear()
        for model in models:
            own, manifest = (model.name, model.version), model.bundle.manifest
            for label in *model.classes, None:
                self.answers.labels(*own, _label(label))
            figures = {"threshold": manifest.calibration.threshold, **dict(manifest.usual or {})}
            for figure, value in figures.items():
                self.calibrated.labels(*own, figure).set(value)

    def answered(self, answer: Classification) -> None:
        own = answer.model.name, answer.model.version
        self.answers.labels(*own, _label(answer.label)).inc()
        self.confidence.labels(*own).observe(answer.confidence)
        self.recognition.labels(*own).observe(answer.recognition.score)

    def timed(self, lane: str, stage: str) -> AbstractContextManager[object]:
        return self.stage_seconds.labels(lane, stage).time()


def _label(label: str | None) -> str:
    return "none" if label is None else "none (the class)" if label == "none" else label
