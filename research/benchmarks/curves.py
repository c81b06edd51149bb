"""Draw C-Deletion and C-Insertion, a row a method: `python -m benchmarks.curves PNG REPORT...`."""

from collections import defaultdict
from pathlib import Path

from matplotlib.figure import Figure as Canvas

from benchmarks.command import run
from cave_research.plots import curves
from cave_training.evaluation.report.document import read_report


def main(picture: Path, reports: list[Path]) -> None:
    """Draw the curves of the reports' methods."""
    methods = defaultdict(list)
    for report in map(read_report, reports):
        methods[report.options["method"].split()[0]].append(report)  # less its masking
    canvas = Canvas((11, 4 * len(methods)), layout="constrained")
    rows = canvas.subplots(len(methods), 2, squeeze=False)
    for row, (method, own) in zip(rows, methods.items(), strict=True):
        for axes, kind in zip(row, ("deletion", "insertion"), strict=True):
            axes.set_title(f"{method.upper()}: C-{kind.title()}")
            for report in own:
                curves(axes, report.figures, report.details, kind)
    canvas.savefig(picture, dpi=90)


if __name__ == "__main__":
    run(main)
