"""The manual's Tables 1 and 2, and its Figure 1b: `python -m benchmarks.tables PNG REPORT...`."""

import sys
from collections import defaultdict
from pathlib import Path

from matplotlib.figure import Figure as Canvas

from cave_training.evaluation.conditions import CORRUPTIONS
from cave_training.evaluation.findings import Figure
from cave_training.evaluation.report.document import read_report

Figures = dict[str, Figure]
ROBUSTNESS, LOCALISATION = "accuracy.occluded_40_60", "localisation.listed_parts"
TABLES = (
    {
        "Localisation": LOCALISATION,
        "Coverage": "coverage.listed_parts",
        "Strict 3D-C": "strict_consistency.boxed",
        "Deletion ↓": "deletion.colour",
        "Insertion": "insertion.colour",
    },
    {
        "Clean": "accuracy.boxed",
        "40-60% hidden": ROBUSTNESS,
        **{name.replace("_", " ").capitalize(): f"accuracy.{name}" for name in CORRUPTIONS},
    },
)
# A post-hoc method has the accuracy of the classifier that it explains.
EXPLAINS = dict.fromkeys(("craft", "ice", "mcd", "pcx"), "dense") | dict.fromkeys(
    ("hu-mcd", "ace"), "linear"
)
NAMES = "ProtoPNet", "TesNet", "PIP-Net", "MGProto", "Dense", "Linear"


def read(paths: list[str]) -> dict[str, Figures]:
    methods: dict[str, Figures] = defaultdict(dict)
    for report in map(read_report, map(Path, paths)):
        methods[report.options["method"].split()[0]] |= report.figures
        for key, figure in report.figures.items():
            model, _, condition = key.partition(".")
            if name := {"baseline": "linear", "dense": "dense"}.get(model):
                methods[name][f"accuracy.{condition}"] = figure
    return dict(sorted(methods.items(), key=lambda pair: (pair[0] != "cave", pair[0] in EXPLAINS)))


def title(method: str) -> str:
    return next((name for name in NAMES if name.lower() == method), method.upper())


def table(methods: dict[str, Figures], columns: dict[str, str]) -> str:
    rows = {name: own for name, own in methods.items() if set(columns.values()) <= set(own)}
    lines = [["", *columns], ["---", *["--:"] * len(columns)]]
    for name, own in rows.items():
        lines.append([title(name)])
        for heading, key in columns.items():
            choose, figure = min if "↓" in heading else max, own[key]
            bold = "**" * (figure.value == choose(each[key].value for each in rows.values()))
            text = f"{bold}{figure.text()}{bold} ({figure.interval().replace(' to ', '–')})"
            lines[-1].append(text.replace("%", ""))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def plot(methods: dict[str, Figures], path: str) -> None:
    canvas = Canvas((8, 5.5), layout="constrained")
    axes = canvas.subplots()
    placed = {name: own for name, own in methods.items() if LOCALISATION in own}
    for rank, name in enumerate(sorted(placed, key=lambda name: placed[name][LOCALISATION].value)):
        x, y = placed[name][LOCALISATION], methods[EXPLAINS.get(name, name)][ROBUSTNESS]
        across, up = ([[f.value - (f.low or 0)], [(f.high or 0) - f.value]] for f in (x, y))
        marker, colour = ("s", "#666666") if name in EXPLAINS else ("o", "#0072b2")
        colour = "#d55e00" if name == "cave" else colour
        axes.errorbar(x.value, y.value, up, across, marker, color=colour, ecolor=f"{colour}50")
        offset = 5, -13 if name in EXPLAINS and rank % 2 else 5  # those share two heights
        axes.annotate(title(name), (x.value, y.value), offset, textcoords="offset points", c=colour)
    axes.yaxis.set_major_formatter("{x:.0%}")
    axes.set_xlabel("Localisation against labelled parts")
    axes.set_ylabel("Accuracy with 40-60% of the object hidden")
    if placed.keys() & EXPLAINS.keys():
        axes.set_title("Circles classify by themselves, and squares explain another classifier")
    canvas.savefig(path, dpi=100)


if __name__ == "__main__":
    found = read(sys.argv[2:])
    print(*(table(found, columns) for columns in TABLES), sep="\n\n")
    plot(found, sys.argv[1])
