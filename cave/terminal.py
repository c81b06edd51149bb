"""What the `cave` and `cave-train` commands share: one-line errors, and printable text."""

import io
import signal
import sys
from typing import Annotated

import typer

from cave.errors import CaveError
from cave.version import __version__

_VERSION = "Print the version of CAVE."


def new_app(summary: str) -> typer.Typer:
    return typer.Typer(
        help=summary, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
    )


def with_version(app: typer.Typer) -> typer.Typer:
    @app.callback(invoke_without_command=True)
    def main(version: Annotated[bool, typer.Option("--version", help=_VERSION)] = False) -> None:
        if version:
            print(__version__)

    return app


def run_app(app: typer.Typer) -> None:
    """Run a command, and report a user's mistake in one line on standard error, not a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # unwinds, so that writers clear up
    try:
        sys.exit(app(standalone_mode=False))
    except CaveError as error:
        complain(str(error))
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except typer.Abort:
        sys.exit(130)
    except typer.TyperException as error:
        if message := error.format_message():  # empty when the help has been shown
            complain(f"{message} (see --help)")
        sys.exit(2)
    sys.exit(1)


def complain(message: str) -> None:
    print(f"error: {printable(message)}", file=sys.stderr)


def printable(text: str) -> str:
    """Escape the line breaks and control codes that file and class names may hold."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
