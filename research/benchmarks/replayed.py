"""How many explanations a second the CPU could keep up with, if the network cost nothing."""

import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from benchmarks.servers import serving
from benchmarks.subjects import LABEL, Subject, photo
from cave.bundle.reading import locate
from cave.terminal import new_app, run_app

app = new_app("Time /explain with the network's outputs replayed.")


@app.command()
def main(
    workers: int = os.cpu_count() or 1,
    seconds: float = 10,
    code: Annotated[
        Path | None, Option(help="Another checkout, to time in this one's place.")
    ] = None,
) -> None:
    variables = {"CAVE_EXPLAIN_WORKERS": str(workers)}
    if code:
        variables["PYTHONPATH"] = os.pathsep.join([str(code), str(code / "service")])
    program = [sys.executable, "-P", str(Path(__file__).with_name("replay_server.py"))]
    with serving(Subject(locate(None), "cpu"), False, program, **variables) as server:
        load = server.load(f"/explain?target={LABEL}", photo(), seconds)
    print(f"{load.per_second:.1f} explanations a second, with {workers} workers.")


if __name__ == "__main__":
    run_app(app)
