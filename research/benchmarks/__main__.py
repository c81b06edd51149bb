"""Run the benchmark, and print its tables as Markdown."""

import multiprocessing
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from benchmarks import contenders as names
from benchmarks.contenders import contender
from benchmarks.machine import describe, matrix_rate, peak_memory
from benchmarks.servers import BATCH, CLIENTS, serving
from benchmarks.subjects import LABEL, Subject, photo, write_paper_bundle
from cave.bundle.reading import locate
from cave.graph.sessions import choose_device
from cave.terminal import new_app, run_app

EXPLAIN = f"/explain?target={LABEL}"
ROUTES = {"`/classify`": "/classify", "`/explain`": EXPLAIN}
REST = 0.05  # seconds in which the last contender's threads stop spinning
BRIEF = 0.5  # a shorter call is timed after an untimed one, which takes the cost of cold caches
BESIDE = "other model"

Routes = list[tuple[str, str, bytes | None]]

app = new_app("Time CAVE against its rivals.")


@app.command()
def main(
    network: Literal["built-in", "paper", "both"] = "both",
    beside: Annotated[str | None, Option(help="A model to time beside the built-in one.")] = None,
    device: str = "auto",
    rounds: Annotated[int, Option(min=1, help="Timed calls of each contender, at most.")] = 21,
    budget: Annotated[float, Option(help="Seconds after which a contender sits out.")] = 20,
    load: Annotated[float, Option(min=0, help="Seconds of load on each route.")] = 10,
    rivals: Annotated[bool, Option(help="zennit, Captum and the plain server.")] = True,
    captum: Annotated[bool, Option(help="It is by far the slowest of them.")] = True,
) -> None:
    """Time CAVE against its rivals. Run nothing else meanwhile. `both` is built-in and paper."""
    device = choose_device(device)
    rate = _apart(matrix_rate, device)
    print(f"{_apart(describe, device)}; matrix products at {rate / 1e9:.0f} GFLOP/s.")

    def field(rival: str) -> list[str]:
        return [names.UNIT, rival, names.CAPTUM][: (3 if captum else 2) if rivals else 1]

    if network in ("built-in", "both"):
        subject = Subject(locate(None), device)
        variants = {"int8": Subject(subject.bundle, "cpu", "int8")}
        if beside:
            variants[BESIDE] = Subject(locate(beside), device)
        _race("Built-in model", subject, variants, rounds, budget, field(names.GRADIENT))
        if load:
            _size(subject, load, rivals)
    if network in ("paper", "both"):
        with tempfile.TemporaryDirectory() as folder:
            _apart(write_paper_bundle, Path(folder))
            subject = Subject(Path(folder), device)
            _race("`paper` network, untrained", subject, {}, rounds, budget, field(names.ZENNIT))


def _race(
    title: str,
    subject: Subject,
    beside: dict[str, Subject],
    rounds: int,
    budget: float,
    others: Sequence[str],
) -> None:
    """Contenders take turns, so that a change in the machine's speed touches them all.

    The models `beside` it are timed only through the service.
    """
    timers: dict[str, Callable[[], float]] = {}
    samples: dict[str, list[float]] = {}
    firsts: dict[str, float] = {}
    operations: dict[str, float] = {}
    peaks: dict[str, Callable[[], int | None]] = {}
    small, large = photo(), photo(4032)
    with ExitStack() as stack:
        server = stack.enter_context(serving(subject))
        for name in [*others, *names.OURS]:
            print(f"Starting {name}", file=sys.stderr)
            with ExitStack() as own:
                entrant = own.enter_context(contender(name, subject))
                first, operations[name] = entrant.warm_up()
                timers[name], peaks[name], samples[name] = entrant.time, entrant.peak, []
                if first < budget:
                    firsts[name] = entrant.time() if first < 4 * BRIEF else first
                    stack.push(own.pop_all())
                else:  # too slow to repeat, so its memory is better given back
                    samples[name], peaks[name] = [first], partial(_same, entrant.peak())
        requests = [(server, *each, small) for each in ROUTES.items()]
        requests += [
            (server, f"`/classify`, 12 MP ({len(large) / 1e6:.1f} MB)", "/classify", large)
        ]
        for suffix, other in beside.items():
            its = stack.enter_context(serving(other))
            requests += [(its, f"{name}, {suffix}", route, small) for name, route in ROUTES.items()]
        for where, name, route, data in requests:
            timers[name], samples[name] = partial(where.time, route, data), []
            peaks[name] = partial(peak_memory, where.pid)
            firsts[name] = timers[name]()
        for _ in range(rounds):
            for name, timer in timers.items():
                if sum(samples[name]) < budget:
                    time.sleep(REST)
                    if firsts[name] < BRIEF:
                        timer()
                    samples[name].append(timer())

        rows, medians = [], {name: statistics.median(times) for name, times in samples.items()}
        for name, median in medians.items():
            other_model = medians.get(f"{name.removesuffix(', int8')}, {BESIDE}")
            rows.append([
                name, f"{median * 1000:,.0f}", f"{median / medians[names.UNIT]:.2f}",
                f"{median / other_model:.2f}" if other_model else "",
                len(samples[name]), _megabytes(peaks[name]()),
            ])  # fmt: skip
    print(f"\n{title}: {operations[names.UNIT] / 1e9:.1f} GFLOP a forward pass.", end=" ")
    print(f"The service was ready after {server.start_up:.1f} s.")
    _table(["", "ms", "Forward passes", f"Against the {BESIDE}", "Calls", "Peak MB"], rows)


def _size(subject: Subject, seconds: float, rivals: bool) -> None:
    small = photo()
    ours: Routes = [
        ("`/classify`", "/classify", small),
        (f"`/batch`, {BATCH} photos", "/batch", small),
        ("`/explain`", EXPLAIN, small),
        ("`/explain?heatmap=none`", f"{EXPLAIN}&heatmap=none", small),
        ("`/concepts/car/mesh`", "/concepts/car/mesh", None),
        ("`/classify`, 12 MP", "/classify", photo(4032)),
    ]
    plain: Routes = [
        ("plain `/classify`", "/classify", small),
        ("plain `/explain`", "/explain", small),
    ]
    rows = []
    for is_plain, routes in [(False, ours), (True, plain)][: 1 + rivals]:
        with serving(subject, is_plain) as server:
            for name, route, data in routes:
                load = server.load(route, data, seconds)
                rows.append([
                    name, f"{load.per_second:.1f}", f"{load.p95 * 1000:,.0f}",
                    f"{load.size / 1000:.1f}", load.refused, _megabytes(peak_memory(server.pid)),
                ])  # fmt: skip
    print(f"\nBuilt-in model, under {CLIENTS} clients for {seconds:g} s:")
    _table(["", "Photos/s", "p95 ms", "Answer kB", "Refused", "Peak MB so far"], rows)


def _table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    print()
    for row in [header, ["---", *["--:"] * (len(header) - 1)], *rows]:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def _megabytes(count: int | None) -> str:
    return f"{count / 1e6:,.0f}" if count else ""


def _same(value: int | None) -> int | None:
    return value


def _apart(function: Callable[..., Any], *arguments: object) -> Any:
    """Call in another process, which takes its threads and memory with it."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


if __name__ == "__main__":
    run_app(app)
