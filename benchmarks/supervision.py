"""Compare viewpoints, volumes and framing: `python -m benchmarks.supervision CSV OUT [JOBS]`.

The training photos are halved. One half trains the estimator, so that it has never seen the labels
of the other half, on which all the compared models are trained. They are small, to suit a CPU.
"""

import csv
import os
import sys
import zlib
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from cave.bundle.reading import Bundle
from cave.terminal import progress_bars
from cave_training.data.source import Source
from cave_training.recipes import load_recipe

CLASSES = ("aeroplane", "bus", "sofa", "train")
SMALL = ["epochs=3", "echoes=3", "batch_size=12", "framing.height=128", "framing.width=128"]
VARIANTS = {
    "estimator": [],
    "labelled": [],
    "cuboid": ["volume=cuboid"],
    "sphere": ["volume=sphere"],
    "cad": ["volume=cad"],
    "estimated": ["poses=estimated"],
    "camera": ["views.placement=camera", "framing.fill=0.65", "framing.max_stretch=1"],
}
MEASURES = "accuracy", "occlusion", "consistency", "pose", "framing"


def write_halves(source: Path, out: Path) -> None:
    def copy(name: str, target: str, keep: Callable[[dict[str, str], int], bool]) -> None:
        with source.with_name(name).open(newline="") as file:
            rows = list(csv.DictReader(file))
        with (out / target).open("w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            for row in rows:
                wanted = "class" not in row or row["class"] in CLASSES
                if wanted and keep(row, zlib.crc32(row["image"].encode())):
                    writer.writerow(row | {"image": source.resolve().parent / row["image"]})

    def half(which: int) -> Callable[[dict[str, str], int], bool]:
        """Little of `val`, since the cards' figures are not used."""
        return lambda row, lot: lot % 8 == 0 if row["split"] == "val" else lot % 2 == which

    out.mkdir(parents=True, exist_ok=True)
    copy(source.name, "half0.csv", half(0))
    copy(source.name, "half1.csv", half(1))
    copy(source.name, "val.csv", lambda row, _: row["split"] == "val")
    copy("background.csv", "background.csv", lambda _, lot: lot % 4 == 0)
    if not (out / "cad").exists():
        (out / "cad").symlink_to(source.resolve().with_name("cad"))


def train(out: Path, name: str) -> None:
    from cave_training import pipeline  # only the workers need torch
    from cave_training.evaluation.options import Options
    from cave_training.evaluation.runner import evaluate

    data = Source(out / ("half0.csv" if name == "estimator" else "half1.csv"))
    model, report, quiet = out / "models" / name, out / "reports" / name, progress_bars(show=False)
    if not model.exists():
        recipe, estimator = load_recipe("quick", SMALL + VARIANTS[name]), out / "models/estimator"
        pipeline.run(data, model, recipe, quiet, out / "work", estimator=str(estimator))
    if not (report / "report.json").exists():
        measures = ("pose",) if name == "estimator" else MEASURES
        options = Options(measure=measures, levels=(2,), sample=8)
        evaluate(Bundle(model), Source(out / "val.csv"), report, options, quiet)


if __name__ == "__main__":
    source, out = map(Path, sys.argv[1:3])
    write_halves(source, out)
    os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    with ProcessPoolExecutor(int(*sys.argv[3:] or ["2"]), get_context("spawn")) as pool:
        jobs: dict[str, Future[None]] = {}
        for name in VARIANTS:
            if name == "estimated":
                jobs["estimator"].result()
            jobs[name] = pool.submit(train, out, name)
        for job in jobs.values():
            job.result()
    print(f"Compare them with: cave-train table {out / 'reports'}/*")
