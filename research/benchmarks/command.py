"""Make a script's `main` a command, with `--help` and one-line errors."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Option

from cave.terminal import new_app, run_app
from cave_training.arguments import DATA

Data = Annotated[Path, DATA]
Subset = Annotated[str | None, Option(help="Read only this part of the data.")]


def run(main: Callable[..., None]) -> None:
    app = new_app(main.__doc__ or "")
    app.command()(main)
    run_app(app)
