"""The report's plots. Each is drawn only if its figures were measured."""

import io
import warnings
from base64 import b64encode
from collections import defaultdict
from collections.abc import Callable, Mapping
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
Plots = dict[str, tuple[str, Callable[[Axes, Figures, Details], None]]]  # by title, with a section
BLUE, ORANGE, GREEN, PINK = "#0072b2", "#e69f00", "#009e73", "#cc79a7"
MOST_LETTERED = 30  # A confusion matrix of more classes has no room for text in its squares.
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # A class's name may contain a dollar sign.
    "svg.fonttype": "none",
    "svg.hashsalt": "cave",
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def draw_plots(figures: Figures, details: Details, more: Plots) -> dict[str, dict[str, str]]:
    """Draw the plots by section and title, as SVG data: URIs, whose text may be in any script."""
    pictures: dict[str, dict[str, str]] = defaultdict(dict)
    plots: Plots = {
        "Accuracy by condition, with 95% intervals": ("Accuracy", _conditions),
        "Confusion": ("Accuracy", _confusion),
        "Outcomes by the stated miss rate": ("Decisions", _outcomes),
        "Misses against false alarms, at any one threshold": ("Decisions", _trade_off),
        "Calibration": ("Confidence", _reliability),
        "3D consistency by class": ("Explanations", _consistency),
        "Relevance conservation": ("Conservation", _conservation),
    }
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        for title, (section, plot) in (plots | more).items():
            canvas = Canvas((6.4, 4.8), layout="constrained")
            axes = canvas.subplots()
            plot(axes, figures, details)
            if axes.has_data():
                axes.set_title(title)
                encoded = io.BytesIO()
                canvas.savefig(encoded, format="svg", metadata={"Date": None})
                svg = b64encode(encoded.getvalue()).decode()
                pictures[section][title] = f"data:image/svg+xml;base64,{svg}"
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


def _conservation(axes: Axes, figures: Figures, details: Details) -> None:
    if errors := details.get("conservation"):
        logs = [np.log10(np.maximum(values, 1e-9)) for values in errors.values()]
        axes.boxplot(logs, tick_labels=list(errors), whis=(0, 100))
        axes.set_ylabel("log10 of |map's sum / contribution - 1|")
