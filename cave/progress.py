"""Progress reports of long work. Whoever starts it chooses the listener, if there is to be one."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple, TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, TaskID, TextColumn, TimeRemainingColumn
from rich.progress import Progress as Bars

from cave.terminal import printable

LOG_SECONDS = 10  # between two lines about one stage, where there is no terminal
Item = TypeVar("Item")


class Progress(NamedTuple):
    """A step of the stage `text`, or with no `total`, a message."""

    text: str
    done: int = 0
    total: int | None = None

    def __str__(self) -> str:
        return printable(self.text) + (f": {self.done}/{self.total}" if self.total else "")


Callback = Callable[[Progress], object]
_listener: ContextVar[Callback] = ContextVar("progress", default=lambda _: None)


def report(event: Progress) -> None:
    _listener.get()(event)


def say(text: str) -> None:
    report(Progress(text))


def track(items: Iterable[Item], stage: str, total: int = 0, done: int = 0) -> Iterator[Item]:
    """Yield `items`, with a report after each. Those that have no length need a `total`."""
    if total := total or (len(items) if isinstance(items, Sized) else 0):
        report(Progress(stage, done, total))
    for count, item in enumerate(items, done + 1):
        yield item
        report(Progress(stage, count, total))


@contextmanager
def reporting(progress: Callback | bool | None) -> Iterator[None]:
    """Set the listener. True is standard error, so results can be piped; None changes nothing."""
    display = _Display()
    if progress is None:
        progress = _listener.get()
    token = _listener.set(display if progress is True else progress or (lambda _: None))
    try:
        yield
    finally:
        _listener.reset(token)
        display.close()


class _Display:
    """Progress as bars on a terminal, or as lines in a file, which gets a bar only at the end."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        self._bars = Bars(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(elapsed_when_finished=True),
            console=self._console,
            redirect_stdout=sys.stdout.isatty(),
            speed_estimate_period=120,
            refresh_per_second=2,
        )
        self._tasks: dict[str, TaskID] = {}
        self._logged = 0.0

    def __call__(self, event: Progress) -> None:
        text, done, total = event
        if total and (self._console.is_terminal or self._console.is_jupyter):
            self._bars.start()
            if not done or text not in self._tasks:
                self._tasks[text] = self._bars.add_task(printable(text), True, total, done)
            self._bars.update(self._tasks[text], completed=done)
        elif done in (0, total) or time.monotonic() > self._logged + LOG_SECONDS:
            self._console.print(str(event))
            self._logged = time.monotonic()

    def close(self) -> None:
        if self._tasks:
            self._bars.stop()
