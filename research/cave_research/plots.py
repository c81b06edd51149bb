"""The plots that a report has only with the measures for research."""

from functools import partial

from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from cave_training.evaluation.report.plots import BLUE, GREEN, ORANGE, Details, Figures, Plots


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


PLOTS: Plots = {
    "C-Deletion": ("Faithfulness", partial(curves, kind="deletion")),
    "C-Insertion": ("Faithfulness", partial(curves, kind="insertion")),
    "Accuracy by the number of concepts": ("Other dictionaries", _sweep),
}
