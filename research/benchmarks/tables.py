"""The manual's Tables 1 and 2, and its Figure 1b: `python -m benchmarks.tables PNG REPORT...`."""

from collections import defaultdict
from pathlib import Path

from matplotlib.figure import Figure as Canvas

from benchmarks.command import run
from cave import OptionError
from cave_training.evaluation.conditions import CORRUPTIONS
from cave_training.evaluation.figures import Figure
from cave_training.evaluation.options import Options
from cave_training.evaluation.report.document import Report, read_report

Figures = dict[str, Figure]
ROBUSTNESS = "accuracy.occluded_40_60"
# What localisation is measured against, from the finest label down.
LABELS = {"parts": "part masks", "listed_parts": "labelled parts", "mask": "masks", "box": "boxes"}
# A post-hoc method has the accuracy of the classifier that it explains.
EXPLAINS = dict.fromkeys(("craft", "ice", "mcd", "pcx"), "dense") | dict.fromkeys(
    ("hu-mcd", "ace"), "linear"
)
NAMES = "ProtoPNet", "TesNet", "PIP-Net", "MGProto", "Dense", "Linear"


def layouts(label: str) -> list[dict[str, str]]:
    """Each table's headings, with their figures' keys."""
    explanations = {
        "Localisation": f"localisation.{label}",
        "Coverage": f"coverage.{'mask' if label == 'parts' else label}",
        "Strict 3D-C": "strict_consistency.boxed",
        "Deletion ↓": "deletion.colour",
        "Insertion": "insertion.colour",
    }
    weather = {name.replace("_", " ").capitalize(): f"accuracy.{name}" for name in CORRUPTIONS}
    return [explanations, {"Clean": "accuracy.boxed", "40-60% hidden": ROBUSTNESS, **weather}]


def basis(report: Report) -> dict[str, object]:
    """What all reports must share. The data's fingerprint would change with --background."""
    return {
        "models": report.model["version"],
        "data": (report.data["name"], report.data["split"]),
        "objects": report.data["objects"],
    }


def read(paths: list[Path]) -> dict[str, Figures]:
    methods: dict[str, Figures] = defaultdict(dict)
    reports = {path: read_report(path) for path in paths}
    shown = {key for label in LABELS for columns in layouts(label) for key in columns.values()}
    sources: dict[tuple[str, str], Path] = {}
    wanted = basis(reports[paths[0]])
    for path, report in reports.items():
        for what, value in basis(report).items():
            if value != wanted[what]:
                raise OptionError(f"{paths[0]} and {path} are of different {what}: leave one out")
        options = Options.model_validate(report.options)
        changed = [f"{name}={value}" for name, value in options.ablations.items()]
        method = ", ".join([options.method.split()[0], *changed])
        for key in sorted(shown & report.figures.keys()):
            first = sources.setdefault((method, key), path)
            if reports[first].figures[key] != report.figures[key]:
                raise OptionError(f"{first} and {path} differ on {method}'s {key}: leave one out")
        methods[method] |= report.figures
        for key, figure in report.figures.items():
            model, _, condition = key.partition(".")
            if name := {"baseline": "linear", "dense": "dense"}.get(model):
                methods[name][f"accuracy.{condition}"] = figure
    return dict(sorted(methods.items(), key=lambda pair: (pair[0] != "cave", pair[0] in EXPLAINS)))


def title(method: str) -> str:
    name, comma, changes = method.partition(",")
    usual = name if ":" in name else name.upper()  # module:function keeps its spelling
    return next((each for each in NAMES if each.lower() == name), usual) + comma + changes


def cell(figure: Figure, best: float | None) -> str:
    bold, interval = "**" * (figure.value == best), figure.interval().replace(" to ", "–")
    return f"{bold}{figure.text()}{bold} ({interval})".replace("%", "").removesuffix(" ()")


def table(methods: dict[str, Figures], columns: dict[str, str]) -> str:
    rows = {name: own for name, own in methods.items() if own.keys() & columns.values()}
    lines = [["", *columns], ["---", *["--:"] * len(columns)]]
    for name, own in rows.items():
        lines.append([title(name)])
        for heading, key in columns.items():
            values = [each[key].value for each in rows.values() if key in each]
            best = (min if "↓" in heading else max)(values, default=None)
            lines[-1].append(cell(own[key], best) if key in own else "")
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def whiskers(figure: Figure) -> list[list[float]]:
    """One object gives no interval, and a bootstrap's need not hold its own figure."""
    if figure.low is None or figure.high is None:
        return [[0], [0]]
    return [[max(figure.value - figure.low, 0)], [max(figure.high - figure.value, 0)]]


def plot(methods: dict[str, Figures], label: str, path: Path) -> None:
    canvas = Canvas((8, 5.5), layout="constrained")
    axes = canvas.subplots()
    placed = {
        name: (localisation, robustness)
        for name, own in methods.items()
        if (localisation := own.get(f"localisation.{label}"))
        and (robustness := methods.get(EXPLAINS.get(name, name), {}).get(ROBUSTNESS))
    }
    if not placed:
        raise OptionError(
            "the figure needs a method with both localisation and occlusion at level 2"
        )
    for rank, name in enumerate(sorted(placed, key=lambda name: placed[name][0].value)):
        x, y = placed[name]
        across, up = whiskers(x), whiskers(y)
        marker, colour = ("s", "#666666") if name in EXPLAINS else ("o", "#0072b2")
        colour = "#d55e00" if name == "cave" else colour
        axes.errorbar(x.value, y.value, up, across, marker, color=colour, ecolor=f"{colour}50")
        offset = 5, -13 if name in EXPLAINS and rank % 2 else 5  # those share two heights
        axes.annotate(title(name), (x.value, y.value), offset, textcoords="offset points", c=colour)
    axes.yaxis.set_major_formatter("{x:.0%}")
    axes.set_xlabel(f"Localisation against {LABELS[label]}")
    axes.set_ylabel("Accuracy with 40-60% of the object hidden")
    if placed.keys() & EXPLAINS.keys():
        axes.set_title("Circles classify by themselves, and squares explain another classifier")
    canvas.savefig(path, dpi=100)


def main(picture: Path, reports: list[Path]) -> None:
    """Print both tables as Markdown, and draw the figure."""
    if picture.suffix.lower() != ".png":
        raise OptionError(f"the first argument is the picture to write, but {picture} is no .png")
    found = read(reports)
    keys = set().union(*found.values())
    label = next((label for label in LABELS if f"localisation.{label}" in keys), "box")
    print(*(table(found, columns) for columns in layouts(label)), sep="\n\n")
    print(f"\nLocalisation is against {LABELS[label]}.")
    plot(found, label, picture)


if __name__ == "__main__":
    run(main)
