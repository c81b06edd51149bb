"""The self-contained pages that the commands write. Every value in them is escaped."""

import html
import json
import os
from collections.abc import Callable, Collection, Sequence
from functools import cache
from pathlib import Path
from typing import ClassVar, NamedTuple, Self

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from pydantic import BaseModel, PrivateAttr

from cave.answers import Part
from cave.outputs.guard import SharedFolder
from cave.text import without_overrides


def render(template: str | Path, **values: object) -> bytes:
    """Fill in one of these pages, or a file elsewhere that builds on them."""
    here = Path(__file__).parent
    loader = FileSystemLoader([here, (here / template).parent])
    templates = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, finalize=_plain
    )
    page = templates.get_template(Path(template).name).render(**values)
    return page.encode(errors="backslashreplace")


def _plain(value: object) -> object:
    return without_overrides(value) if type(value) is str else value


class Shown(NamedTuple):
    """An explanation, for `shown.html`. Only numbers are drawn into its picture."""

    picture: str  # a data: URI
    title: str
    rows: list[tuple[int, str, str, float]]  # each concept's number, colour, name and share
    card: Sequence[Part] = ()  # If these have close-ups, they take the place of the rows.


class Result(BaseModel):
    """A command's result, which saves itself as JSON and a page. A notebook shows that page."""

    folder: ClassVar[Callable[[Path], SharedFolder]]
    _files: Callable[[], dict[str, bytes]] = PrivateAttr()  # the page first; made when first needed
    _inputs: Collection[Path] = PrivateAttr(())

    def with_files(self, files: Callable[[], dict[str, bytes]], inputs: Collection[Path]) -> Self:
        self._files, self._inputs = cache(files), inputs
        return self

    def save(self, out: str | os.PathLike[str], force: bool = False) -> None:
        """Write the result into the folder `out`. `force` replaces only an earlier result."""
        (folder := type(self).folder(Path(out))).check(force, self._inputs)
        folder.write(json.loads(self.model_dump_json(by_alias=True)), self._files())

    def saved(self, out: Path | None) -> Self:
        """Save into `out` if it is given, for a call that checked that folder before its work."""
        if out:
            self.save(out, force=True)
        return self

    def _repr_html_(self) -> str:
        """Show the page in an iframe, so that its style stays out of the notebook's."""
        page = html.escape(next(iter(self._files().values())).decode())
        frame = 'sandbox="allow-scripts" style="width: 100%; height: 80vh; border: 0"'
        return f'<iframe srcdoc="{page}" {frame}></iframe>'
