"""`report.json`, and the page and CSV written beside it."""

import csv
import io
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from cave.errors import OptionError
from cave.tables import inert
from cave.terminal import printable
from cave_training.evaluation.figures import Figure, figure_lines
from cave_training.evaluation.options import Options
from cave_training.evaluation.report.glossary import definitions, meaning, sections
from cave_training.evaluation.report.plots import Plots, draw_plots
from cave_training.folders import read_facts, report_folder
from cave_training.pages import Result, Shown, render

REPORT_VERSION = 1
Figures = Mapping[str, Figure]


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
        return Report.model_validate(read_facts(path, REPORT_VERSION))
    except (ValueError, KeyError, TypeError, RecursionError, ValidationError):
        raise OptionError(f"{path} is not a report.json from `cave-train evaluate`") from None


def report_files(
    report: Report,
    predictions: list[dict[str, Any]] | None,
    gallery: Sequence[tuple[str, Shown]],
    plots: Plots,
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
        report=report,
        sections=sections(report.figures),
        meaning=meaning,
        figure=Figure.model_validate,
        options=_telling_options(report),
        plots=draw_plots(report.figures, report.details, plots),
        gallery=gallery,
    )
    return {"report.html": page} | files


def _telling_options(report: Report) -> dict[str, Any]:
    """Pick the options that were changed, and the rasteriser if a figure depends on it."""
    usual = dict(Options())
    if "consistency" in report.details:
        del usual["rasteriser"]
    return {name: value for name, value in report.options.items() if value != usual.get(name)}


def conclusions(figures: Figures, details: Mapping[str, Any]) -> Iterator[str]:
    if decisions := details.get("decisions"):
        yield _decisions(figures, decisions)
    own = figures.get("accuracy.boxed")
    if (escapes := details.get("escapes")) is not None:
        for kind, worst in list(escapes.items())[:1]:
            if worst["value"]:
                yield f"The kind that passes most is {kind}: {Figure(**worst).counts()}."
        if not escapes:
            yield "There were no defects among these photos, so how many would pass is unknown."
    elif own:
        yield (
            f"The model is right on {own.text()} of {own.n} objects, and chance could put the "
            f"true share anywhere from {own.interval()}."
        )
        yield from _against_baseline(own, figures.get("baseline.boxed"))
        classes = details.get("groups", {}).get("class", {})
        weakest = min(classes, key=lambda name: classes[name]["value"], default=None)
        if weakest and (worst := Figure(**classes[weakest])).value < own.value:
            ties = sum(each["value"] == worst.value for each in classes.values()) - 1
            tied = f", and as weak on {ties} more" if ties else ""
            yield f"The model is weakest on {weakest}, with {worst.text()} of {worst.n}{tied}."
    if half := figures.get("accuracy.occluded_40_60"):
        yield f"With about half of the object hidden, it is right on {half.text()}."
    if refused := figures.get("rejection"):
        yield (
            f"It gives no label to {refused.text()} of {refused.n} photos of other things, while "
            f"{figures['kept'].text()} of photos of its own classes keep theirs."
        )
    elif own:
        yield "There were no photos of other things, so how often it labels those is unknown."
    if inside := figures.get("inside"):
        yield f"In whole photos, {inside.text()} of its evidence lies inside the object's box."
    if mesh := figures.get("on_mesh.boxed"):
        yield f"A share of {mesh.text()} of the relevance lands on the class's mesh."
    for name, gain in figures.items():
        if name.startswith("deletion_gain"):
            how = "more" if gain.low is not None and gain.low > 0 else "no clearly greater"
            yield f"Hiding the strongest concepts first does {how} harm than a random order."
            break


def _decisions(figures: Figures, decisions: Mapping[str, Any]) -> str:
    words = {"missed": "of photos have their own class ruled out", "escaped": "of defects pass"}
    words["escaped.unknown"] = "of defects of kinds that it has not learnt pass"
    words |= {"passed": "of normal photos pass", "review": "of all photos go to review"}
    shares = [
        f"{figures[name].text()} {text} ({figures[name].counts()})"
        for name, text in words.items()
        if name in figures
    ]
    rates = " and ".join(
        f"{name.replace('_', ' ')} of {100 * decisions[name]:g}%"
        for name in ("miss_rate", "false_alarm_rate")
        if decisions.get(name)
    )
    return f"At a stated {rates}, {'; '.join(shares)}."


def _against_baseline(own: Figure, linear: Figure | None) -> Iterator[str]:
    if linear and linear.low is not None and linear.high is not None:
        verdict = "These objects are too few to say which is better"
        if not linear.low <= own.value <= linear.high:
            verdict = f"That is {'better' if linear.value > own.value else 'worse'}"
        yield f"A linear classifier on the same backbone gets {linear.text()}. {verdict}."
