"""Each contender lives in a process of its own, so that it has its own threads and peak memory."""

import multiprocessing
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import cache, partial

from benchmarks.machine import peak_memory
from benchmarks.subjects import HEATMAPS, LABEL, Subject, photo

UNIT, ZENNIT, CAPTUM = "eager forward pass", "zennit, 5 maps", "Captum IG, 5 maps"
CLASSIFY, EXPLAIN = "classify", "explain, 5 maps"
ALL_MAPS, EXACT = "explain, up to 20 maps", "explain, 5 exact maps"
GRADIENT = "Captum input × gradient, 5 maps"
RIVALS = (UNIT, ZENNIT, GRADIENT, CAPTUM)
OURS = (CLASSIFY, EXPLAIN, ALL_MAPS, EXACT)


class Contender:
    def __init__(self, name: str, subject: Subject, pool: ProcessPoolExecutor) -> None:
        self._task, self._pool = (name, subject), pool

    def warm_up(self) -> tuple[float, float]:
        """The seconds of a first call, and the operations that torch counted in it."""
        return self._pool.submit(_count, *self._task).result()

    def time(self) -> float:
        return self._pool.submit(_time, *self._task).result()

    def peak(self) -> int | None:
        return peak_memory(self._pool.submit(os.getpid).result())


@contextmanager
def contender(name: str, subject: Subject) -> Iterator[Contender]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield Contender(name, subject, pool)


@cache
def _call(name: str, subject: Subject) -> Callable[[], object]:
    if name in RIVALS:
        from benchmarks.rivals import Eager  # our own processes must not hold torch

        eager = Eager(subject)
        image, counted = eager.frame(photo())
        if name == UNIT:
            return partial(eager.forward, image)
        methods = {ZENNIT: eager.zennit, GRADIENT: eager.input_times_gradient}
        return partial(methods.get(name, eager.integrated_gradients), image, counted)

    import cave

    model = cave.load(
        subject.bundle, "cuda" if subject.device == "cuda" else "cpu", precision=subject.precision
    )
    if name == CLASSIFY:
        return partial(model.classify, photo())
    if len(model.classify(photo(), target=LABEL).concepts) < HEATMAPS:
        raise RuntimeError(f"the photo matches fewer than {HEATMAPS} concepts")
    count = model.concepts_per_class if name == ALL_MAPS else HEATMAPS
    return partial(model.explain, photo(), target=LABEL, concepts=count, exact=name == EXACT)


def _time(name: str, subject: Subject) -> float:
    call = _call(name, subject)
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _count(name: str, subject: Subject) -> tuple[float, float]:
    _call(name, subject)
    if name not in RIVALS:
        return _time(name, subject), 0
    from torch.utils.flop_counter import FlopCounterMode

    with FlopCounterMode(display=False) as counter:
        seconds = _time(name, subject)
    return seconds, counter.get_total_flops()
