"""`report.json`, and the page and CSV written beside it."""

import csv
import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from cave.errors import OptionError
from cave.pictures.encoding import data_uri
from cave.tables import inert
from cave.terminal import printable
from cave_training.evaluation.findings import Figure, figure_lines
from cave_training.evaluation.report.conclusions import conclusions
from cave_training.evaluation.report.glossary import definitions, meaning, sections
from cave_training.evaluation.report.mistakes import Mistake
from cave_training.evaluation.report.plots import HOMES, draw_plots
from cave_training.folders import report_folder
from cave_training.pages import Result, render

REPORT_VERSION = 1


class Report(Result):
    folder = report_folder

    version: Literal[1] = 1
    model: dict[str, str]
    recipe: dict[str, Any]
    data: dict[str, str | int]
    options: dict[str, Any]
    figures: dict[str, Figure]
    skipped: dict[str, str]
    notes: list[str]
    details: dict[str, Any]

    def __str__(self) -> str:
        skipped = (f"Skipped {name}: {why}." for name, why in self.skipped.items())
        return "\n".join([*figure_lines(self.figures), *map(printable, [*self.notes, *skipped])])


def read_report(path: Path) -> Report:
    path = path / "report.json" if path.is_dir() else path
    try:
        content = json.loads(path.read_bytes())
        if (version := content["version"]) != REPORT_VERSION:
            raise OptionError(
                f"{path} has version {version!r}, and this release reads {REPORT_VERSION}"
            )
        return Report.model_validate(content)
    except (ValueError, KeyError, TypeError, RecursionError, ValidationError):
        raise OptionError(f"{path} is not a report.json from `cave-train evaluate`") from None


def report_files(
    report: Report, predictions: list[dict[str, Any]] | None, gallery: Sequence[Mistake]
) -> dict[str, bytes]:
    files = {}
    if predictions:
        writer = csv.DictWriter(text := io.StringIO(), list(predictions[0]))
        writer.writeheader()
        writer.writerows({key: inert(v) for key, v in row.items()} for row in predictions)
        files["predictions.csv"] = text.getvalue().encode()
    page = render(
        "report.html",
        conclusions=list(conclusions(report.figures, report.details)),
        definitions=definitions,
        homes=HOMES,
        report=report,
        sections=sections(report.figures),
        meaning=meaning,
        figure=Figure.model_validate,
        plots={
            name: data_uri(plot, "PNG")
            for name, plot in draw_plots(report.figures, report.details).items()
        },
        gallery=[(mistake.caption, data_uri(mistake.picture, "JPEG")) for mistake in gallery],
    )
    return {"report.html": page} | files
