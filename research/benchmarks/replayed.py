"""How many explanations a second the CPU could keep up with, if the network cost nothing."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from benchmarks.servers import serving
from benchmarks.subjects import Subject, photo
from cave.bundle.reading import locate
from cave.terminal import new_app, run_app

app = new_app("Time /explain with the network's outputs replayed.")


@app.command()
def main(
    model: Annotated[str | None, Argument(help="The built-in one by default.")] = None,
    processes: Annotated[int, Option(help="Try up to this many replicas.")] = os.cpu_count() or 1,
    workers: Annotated[int, Option(help="The threads that explain, in each replica.")] = 1,
    seconds: float = 10,
) -> None:
    program = [sys.executable, "-P", str(Path(__file__).with_name("replay_server.py"))]
    subject, data, servers = Subject(locate(model), "cpu"), photo(), []
    with ExitStack() as running, ThreadPoolExecutor(processes) as pool:
        for count in range(1, processes + 1):
            replica = serving(subject, False, program, CAVE_EXPLAIN_WORKERS=str(workers))
            servers.append(running.enter_context(replica))
            servers[-1].time("/explain", data)  # This records the outputs.
            loads = pool.map(lambda server: server.load("/explain", data, seconds), servers)
            rate = sum(load.per_second for load in loads)
            print(f"Replicas: {count}. Explanations a second: {rate:.1f}.")


if __name__ == "__main__":
    run_app(app)
