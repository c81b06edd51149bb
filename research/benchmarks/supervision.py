"""Compare viewpoints, volumes and framing: `python -m benchmarks.supervision DATA OUT [WORKERS]`.

The training photos are halved. One half trains the estimator, so that it has never seen the labels
of the other half, on which all the compared models are trained. They are small, to suit a CPU.
What OUT already holds is kept, so a run that was stopped goes on.
"""

import csv
import os
import zlib
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from typing import Annotated

from typer import Argument

import cave_training
from benchmarks.command import Data, Subset, run
from cave_training.data.dataset import VAL, PhotoFile
from cave_training.data.reader import read_dataset
from cave_training.data.source import Source
from cave_training.geometry.poses.estimates import write_estimates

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


def write_halves(source: Path | Source, out: Path) -> None:
    dataset = read_dataset(source, unposed=False)

    def lot(photo: PhotoFile) -> int:
        return zlib.crc32(dataset.name_of(photo).encode())

    def copy(target: str, keep: Callable[[PhotoFile], bool]) -> None:
        if not (out / target).exists():
            objects = (o for o in dataset.objects if o.label in CLASSES and keep(o.photo))
            write_estimates(out / target, replace(dataset, objects=tuple(objects)), {})

    def half(which: int) -> Callable[[PhotoFile], bool]:
        """Little of `val`, since the cards' figures are not used."""
        return lambda photo: lot(photo) % 8 == 0 if photo.split == VAL else lot(photo) % 2 == which

    out.mkdir(parents=True, exist_ok=True)
    copy("half0.csv", half(0))
    copy("half1.csv", half(1))
    copy("val.csv", lambda photo: photo.split == VAL)
    if not (out / "background.csv").exists():
        rows = [(photo.path, photo.split) for photo in dataset.backgrounds if lot(photo) % 4 == 0]
        with (out / "background.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([("image", "split"), *rows])
    if not (out / "cad").is_symlink() and not (out / "cad").exists():
        (out / "cad").symlink_to(dataset.cad.resolve())


def train(out: Path, name: str) -> None:
    data = out / ("half0.csv" if name == "estimator" else "half1.csv")
    model, report, estimator = (
        out / "models" / name,
        out / "reports" / name,
        out / "models/estimator",
    )
    if not model.exists():
        changes = SMALL + VARIANTS[name]
        cave_training.train(
            data, model, recipe="quick", set=changes, work=out / "work", estimator=estimator
        )
    if not (report / "report.json").exists():
        measures = ("pose",) if name == "estimator" else MEASURES
        cave_training.evaluate(model, out / "val.csv", report, measure=measures, levels=2, sample=8)


def main(
    data: Data, out: Path, workers: Annotated[int, Argument(min=1)] = 2, subset: Subset = None
) -> None:
    """Train and measure a small model for each variant."""
    write_halves(Source(data, subset), out)
    os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    with ProcessPoolExecutor(workers, get_context("spawn")) as pool:
        jobs: dict[str, Future[None]] = {}
        for name in VARIANTS:
            if name == "estimated":
                jobs["estimator"].result()
            jobs[name] = pool.submit(train, out, name)
        for job in jobs.values():
            job.result()
    print(f"Compare them with: cave-train table {out / 'reports'}/*")


if __name__ == "__main__":
    run(main)
