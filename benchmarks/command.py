"""Make a script's `main` a command, with `--help` and one-line errors."""

from collections.abc import Callable

from cave.terminal import new_app, run_app


def run(main: Callable[..., None]) -> None:
    app = new_app(main.__doc__ or "")
    app.command()(main)
    run_app(app)
