"""The report's plots. Each is drawn only if its figures were measured."""

import io
import warnings
from base64 import b64encode
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas
from matplotlib.ticker import PercentFormatter

from cave_training.evaluation.figures import Figure
from cave_training.evaluation.trial import OWN
from cave_training.methods.protocol import BASELINE

Figures = Mapping[str, Figure]
Details = Mapping[str, Any]
BLUE, ORANGE, GREEN, PINK = "#0072b2", "#e69f00", "#009e73", "#cc79a7"
MOST_LETTERED = 30  # classes in a confusion matrix, beyond which its cells are too small for text
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a class's name may have a dollar sign
    "svg.fonttype": "none",
    "svg.hashsalt": "cave",
    "axes.spines.top": False,
    "axes.spines.right": False,
}
HOMES = {  # the report's section for each plot
    "Accuracy by condition, with 95% intervals": "Accuracy",
    "Confusion": "Accuracy",
    "Outcomes by the stated miss rate": "Decisions",
    "Misses against false alarms, at any one threshold": "Decisions",
    "Calibration": "Confidence",
    "3D consistency by class": "Explanations",
    "C-Deletion": "Faithfulness",
    "C-Insertion": "Faithfulness",
    "Relevance conservation": "Conservation",
    "Accuracy by the number of concepts": "Other dictionaries",
}


def draw_plots(figures: Figures, details: Details) -> dict[str, str]:
    """As data: URIs of SVGs, whose text the browser draws, in any script."""
    pictures = {}
    plots: dict[str, Callable[[Axes, Figures, Details], None]] = {
        "Accuracy by condition, with 95% intervals": _conditions,
        "Confusion": _confusion,
        "Outcomes by the stated miss rate": _outcomes,
        "Misses against false alarms, at any one threshold": _trade_off,
        "Calibration": _reliability,
        "3D consistency by class": _consistency,
        "C-Deletion": partial(curves, kind="deletion"),
        "C-Insertion": partial(curves, kind="insertion"),
        "Relevance conservation": _conservation,
        "Accuracy by the number of concepts": _sweep,
    }
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        for title, plot in plots.items():
            canvas = Canvas((6.4, 4.8), layout="constrained")
            axes = canvas.subplots()
            plot(axes, figures, details)
            if axes.has_data():
                axes.set_title(title)
                encoded = io.BytesIO()
                canvas.savefig(encoded, format="svg", metadata={"Date": None})
                pictures[title] = (
                    f"data:image/svg+xml;base64,{b64encode(encoded.getvalue()).decode()}"
                )
    return pictures


def _conditions(axes: Axes, figures: Figures, details: Details) -> None:
    conditions = [name.partition(".")[2] for name in figures if name.startswith(f"{OWN}.")]
    for shift, model, label, colour in (
        (-0.15, OWN, "CAVE", BLUE),
        (0.15, BASELINE, "linear baseline", ORANGE),
    ):
        if conditions and f"{model}.{conditions[0]}" in figures:
            found = [figures[f"{model}.{condition}"] for condition in conditions]
            low, value, high = np.array([(f.low, f.value, f.high) for f in found], float).T
            reach = np.abs([value - low, high - value])
            axes.errorbar(
                value, np.arange(len(found)) + shift, xerr=reach, fmt="o", color=colour, label=label
            )
            axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.1), ncols=2)
    axes.set_yticks(range(len(conditions)), [name.replace("_", " ") for name in conditions])
    axes.invert_yaxis()
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(axis="x", alpha=0.3)


def _confusion(axes: Axes, figures: Figures, details: Details) -> None:
    if not (confusion := details.get("confusion")):
        return
    counts = np.array(confusion["counts"])
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    axes.set(xlabel="predicted", ylabel="labelled")
    if len(counts) <= MOST_LETTERED:
        axes.set_xticks(range(counts.shape[1]), confusion["predicted"], rotation=45, ha="right")
        axes.set_yticks(range(len(counts)), confusion["truth"])
        for row, column in np.argwhere(counts):
            ink = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, counts[row, column], ha="center", va="center", color=ink, size=8)


def _outcomes(axes: Axes, figures: Figures, details: Details) -> None:
    if not (curve := details.get("decisions", {}).get("curve")):
        return
    rates = [point["miss_rate"] for point in curve]
    lines = {"missed": ("misses", PINK), "escaped": ("defects that pass", PINK)}
    lines |= {"false_alarms": ("false alarms", ORANGE), "review": ("sent to review", BLUE)}
    for name, (label, colour) in lines.items():
        if name in curve[0]:
            value, low, high = ([p[name][key] for p in curve] for key in ("value", "low", "high"))
            axes.plot(rates, value, "o-", color=colour, label=label)
            axes.fill_between(rates, low, high, color=colour, alpha=0.12, linewidth=0)
    axes.plot(rates, rates, ":", color="grey", label="the stated rate")
    axes.set(xlabel="stated miss rate", ylabel="share of photos, with its 95% interval")
    axes.legend()
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_formatter(PercentFormatter(1, 0))


def _trade_off(axes: Axes, figures: Figures, details: Details) -> None:
    if curve := details.get("trade_off"):
        axes.plot(curve["false_alarms"], curve["misses"], color=BLUE)
        axes.set(xlabel="normal photos that are flagged", ylabel="defects that are missed")
        axes.grid(alpha=0.3)
        for axis in axes.xaxis, axes.yaxis:
            axis.set_major_formatter(PercentFormatter(1, 0))


def _reliability(axes: Axes, figures: Figures, details: Details) -> None:
    if not (bins := details.get("reliability")):
        return
    axes.plot((0, 1), (0, 1), color="grey", linestyle=":")
    axes.plot([b["confidence"] for b in bins], [b["accuracy"] for b in bins], "o", color=BLUE)
    for entry in bins:
        place = entry["confidence"], entry["accuracy"]
        axes.annotate(
            f"n={entry['n']}", place, (0, -13), textcoords="offset points", ha="center", size=8
        )
    axes.set(xlabel="confidence", ylabel="accuracy", xlim=(0, 1.05), ylim=(-0.08, 1.05))


def _consistency(axes: Axes, figures: Figures, details: Details) -> None:
    conditions = details.get("consistency", {})
    names = sorted({name for classes in conditions.values() for name in classes})
    for (condition, classes), colour in zip(
        conditions.items(), (BLUE, GREEN, ORANGE, PINK), strict=False
    ):
        scores = np.array([classes.get(name, {}).get("score") for name in names], float)
        axes.plot(scores, range(len(names)), "o", color=colour, label=condition.replace("_", " "))
        axes.legend()
    axes.set_yticks(range(len(names)), names)
    axes.set(xlim=(0, 1), xlabel="3D-C")
    axes.invert_yaxis()


def curves(axes: Axes, figures: Figures, details: Details, kind: str) -> None:
    orders = ("", "by importance", "-"), ("_by_lead", "by lead", "--"), ("_random", "random", ":")
    for masking, colour in (("input", BLUE), ("colour", ORANGE), ("crop", GREEN)):
        for suffix, order, style in orders:
            if (name := f"{kind}{suffix}.{masking}") in figures:
                found = details["faithfulness"]
                label = f"{masking}, {order}: {figures[name].value:.2f}"
                axes.plot(found["shares"], found["curves"][name], style, color=colour, label=label)
                axes.legend(title="masking, order: area", fontsize=8, title_fontsize=8)
    done = "deleted" if kind == "deletion" else "inserted"
    axes.set(xlabel=f"share of pixels {done}", ylabel="accuracy", xlim=(0, 1), ylim=(0, 1.02))


def _conservation(axes: Axes, figures: Figures, details: Details) -> None:
    if errors := details.get("conservation"):
        logs = [np.log10(np.maximum(values, 1e-9)) for values in errors.values()]
        axes.boxplot(logs, tick_labels=list(errors), whis=(0, 100))
        axes.set_ylabel("log10 of |map's sum / contribution - 1|")


def _sweep(axes: Axes, figures: Figures, details: Details) -> None:
    for condition, colour in (("boxed", BLUE), ("occluded_40_60", ORANGE)):
        points = [
            (int(name.partition(".")[0].removeprefix("kmeans_")), figure.value)
            for name, figure in figures.items()
            if name.startswith("kmeans_") and name.endswith(f".{condition}")
        ]
        if points:
            label = condition.replace("_", " ")
            axes.plot(*zip(*points, strict=True), "o-", color=colour, label=label)
            axes.axhline(
                figures[f"dense.{condition}"].value,
                color=colour,
                linestyle=":",
                label=f"{label}, dense",
            )
            axes.legend()
    axes.set_xlabel("concepts for each class")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
