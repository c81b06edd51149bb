"""Bounded admission. Each kind of work has its own lane, so that none can starve another."""

import asyncio
import math
import time
from asyncio import shield
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from typing import TypeVar

from cave_service.metrics import Metrics
from cave_service.problems import Problem, client_gone

T = TypeVar("T")


class Lane:
    """A queue in which `workers` jobs run at once, and `length` more may wait for `seconds`."""

    def __init__(
        self, name: str, workers: int, length: int, seconds: float, metrics: Metrics
    ) -> None:
        self.name, self._workers, self._length, self._seconds = name, workers, length, seconds
        self._metrics = metrics
        self._slots = asyncio.Semaphore(workers)
        self._pool = ThreadPoolExecutor(workers, f"cave-{name}")
        self._admitted = Fraction()  # running and waiting
        self._typical = 0.5  # seconds a job, as a moving average
        metrics.queue_depth.labels(name).set_function(
            lambda: max(float(self._admitted) - workers, 0)
        )

    async def run(
        self, job: Callable[[], T], gone: Callable[[], Awaitable[None]] | None = None, cost: int = 1
    ) -> T:
        """Run `job` in a thread when its turn comes. It is dropped if `gone` returns first.

        It takes the places of `cost` ordinary jobs, but never more than half of them all.
        """
        return await self._run_admitted(job, gone or asyncio.Event().wait, self._admit(cost))

    async def run_all(
        self, jobs: Sequence[Callable[[], T]], gone: Callable[[], Awaitable[None]], cost: int
    ) -> list[T | Problem]:
        """Run `jobs`, admitted together. Each queues afresh, so other requests go in between."""
        each = self._admit(cost * len(jobs)) / len(jobs)
        waiting, results = deque(enumerate(jobs)), dict[int, T | Problem]()
        hung_up = asyncio.ensure_future(gone())

        async def feed() -> None:
            while waiting and not hung_up.done():
                number, job = waiting.popleft()
                try:
                    results[number] = await self._run_admitted(job, lambda: shield(hung_up), each)
                except Problem as problem:
                    results[number] = problem

        try:
            await asyncio.gather(*(feed() for _ in range(self._workers)))
            if hung_up.done():
                raise client_gone()
        finally:
            hung_up.cancel()
            self._admitted -= each * len(waiting)
            waiting.clear()
        return [results[number] for number in range(len(jobs))]

    def close(self) -> None:
        self._pool.shutdown(wait=False)

    def _admit(self, cost: int) -> Fraction:
        places = self._workers + self._length
        if self._admitted + (taken := Fraction(min(cost, max(places // 2, 1)))) > places:
            raise self._busy("queue_full", f"the {self.name} queue is full")
        self._admitted += taken
        return taken

    async def _run_admitted(
        self, job: Callable[[], T], gone: Callable[[], Awaitable[object]], cost: Fraction
    ) -> T:
        try:
            with self._metrics.timed(self.name, "queue"):
                await self._wait_for_slot(gone)
        except BaseException:
            self._admitted -= cost
            raise
        start = time.perf_counter()

        def finished(_: object) -> None:
            self._typical += 0.2 * ((time.perf_counter() - start) / cost - self._typical)
            self._admitted -= cost
            self._slots.release()

        # A thread cannot be stopped, so its slot stays taken even if this request is cancelled.
        running = asyncio.get_running_loop().run_in_executor(self._pool, job)
        running.add_done_callback(finished)
        return await shield(running)

    async def _wait_for_slot(self, gone: Callable[[], Awaitable[object]]) -> None:
        slot, hung_up = asyncio.ensure_future(self._slots.acquire()), asyncio.ensure_future(gone())
        try:
            await asyncio.wait(
                (slot, hung_up), timeout=self._seconds, return_when=asyncio.FIRST_COMPLETED
            )
            if hung_up.done():
                raise client_gone()
            if not slot.done():
                raise self._busy("queue_timeout", f"no worker was free for {self._seconds:g} s")
        except BaseException:
            if not slot.cancel():  # it was granted in the meantime
                self._slots.release()
            raise
        finally:
            hung_up.cancel()

    def _busy(self, code: str, cause: str) -> Problem:
        seconds = min(max(math.ceil(self._typical * self._admitted / self._workers), 1), 30)
        detail = f"{cause}: try again in {seconds} s"
        return Problem(503, code, detail, {"Retry-After": str(seconds)})
