"""Prometheus metrics. Labels take only values that we chose, so their number is bounded."""

from contextlib import AbstractContextManager
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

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

    def timed(self, lane: str, stage: str) -> AbstractContextManager[object]:
        return self.stage_seconds.labels(lane, stage).time()
