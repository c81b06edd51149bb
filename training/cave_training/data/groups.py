"""Which photos show one thing, by the user's `--group`."""

import re
from collections.abc import Callable, Sequence
from pathlib import PureWindowsPath

from cave.errors import OptionError, quoted
from cave.tables import column_name
from cave_training.data.table import Row


def group_reader(group: str | None, rows: Sequence[Row]) -> Callable[[Row], str]:
    """It gives "" for a photo that is in no group."""
    if not (group and rows):
        return lambda row: ""
    column = column_name(group)
    if any(row.every.get(column) for row in rows):
        return lambda row: row.every.get(column, "")
    try:
        pattern = re.compile(group)
    except re.error as error:
        raise OptionError(
            f"--group {quoted(group)} is no column of the data, and no regular expression: {error}"
        ) from None

    def shared(row: Row) -> str:
        found = pattern.search(_name(row))
        return "/".join(filter(None, found.groups() or [found[0]])) if found else ""

    if len(set(map(shared, rows))) < 2:
        columns = ", ".join(map(quoted, rows[0].every))
        raise OptionError(
            f"--group {quoted(group)} tells no photos apart. Give a regular expression for the "
            f"part that they share of a name such as {quoted(_name(rows[0]))}"
            + (columns and f", or one of the columns {columns}")
        )
    return shared


def _name(row: Row) -> str:
    return PureWindowsPath(row.text("image")).name
