"""Gather the calls of several threads into batches."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class Batcher(Generic[Item, Result]):
    """A batcher of the calls that arrive while a batch runs. A lone call never waits."""

    def __init__(self, run: Callable[[list[Item]], Sequence[Result]], most: int) -> None:
        self._run, self._most = run, most
        self._waiting: deque[tuple[Item, Future[Result]]] = deque()
        self._changed, self._busy = threading.Condition(), False

    def __call__(self, item: Item) -> Result:
        if self._most == 1:
            return self._run([item])[0]
        future: Future[Result] = Future()
        with self._changed:
            self._waiting.append((item, future))
        while calls := self._turn(future):
            try:
                self._answer(calls)
            finally:
                with self._changed:
                    # If this thread was interrupted, another takes over what it had taken.
                    self._waiting.extendleft(call for call in calls if not call[1].done())
                    self._busy = False
                    self._changed.notify_all()
        return future.result()

    def _turn(self, own: Future[Result]) -> list[tuple[Item, Future[Result]]]:
        """Return the calls for this thread to run, or none once its own has been answered."""
        with self._changed:
            self._changed.wait_for(lambda: own.done() or not self._busy)
            if own.done():
                return []
            self._busy = True
            return [self._waiting.popleft() for _ in range(min(self._most, len(self._waiting)))]

    def _answer(self, calls: list[tuple[Item, Future[Result]]]) -> None:
        try:
            results = self._run([item for item, _ in calls])
        except Exception as error:
            if len(calls) == 1:
                calls[0][1].set_exception(error)
            else:  # Each is tried alone, since the others may well succeed.
                for call in calls:
                    self._answer([call])
            return
        for (_, future), result in zip(calls, results, strict=True):
            future.set_result(result)
