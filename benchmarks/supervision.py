"""Compare kinds of viewpoint and shapes of volume: `python -m benchmarks.supervision CSV OUT`.

The training photos are halved. One half trains the estimator, so that it has never seen the labels
of the other half, on which all the compared models are trained.
"""

import csv
import os
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CLASSES = ("bus", "car", "chair", "sofa")
SMALL = ["epochs=6", "framing.height=128", "framing.width=128"]
VARIANTS = {
    "labelled": [],
    "none": ["poses=none"],
    "cuboid": ["volume=cuboid"],
    "sphere": ["volume=sphere"],
    "cad": ["volume=cad"],
    "camera": [
        "views.placement=camera",
        "views.backgrounds=0",
        "framing.fill=0.65",
        "framing.max_stretch=1",
    ],
    "estimated": ["poses=estimated"],
}
MEASURES = ["--measure", "accuracy,occlusion,consistency,pose,framing", "--levels", "2"]


def write_halves(source: Path, out: Path) -> None:
    def copy(name: str, target: str, half: int | None = None) -> None:
        with source.with_name(name).open(newline="") as file:
            rows = list(csv.DictReader(file))
        with (out / target).open("w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            for row in rows:
                own = (
                    half is None
                    or row["split"] == "val"
                    or zlib.crc32(row["image"].encode()) % 2 == half
                )
                # With so few classes, the others' objects count as background.
                if own and (half is None or row["class"] in CLASSES):
                    writer.writerow(row | {"image": source.resolve().parent / row["image"]})

    out.mkdir(parents=True, exist_ok=True)
    for half in (0, 1):
        copy(source.name, f"half{half}.csv", half)
    for name in ("background.csv", "ignore.csv"):
        copy(name, name)
    if not (out / "cad").exists():
        (out / "cad").symlink_to(source.resolve().with_name("cad"))


def train(out: Path, name: str) -> None:
    def command(*arguments: object) -> None:
        words = [sys.executable, "-m", "cave_training", *map(str, arguments)]
        subprocess.run(words, check=True, cwd=out, env=os.environ | {"OMP_NUM_THREADS": "1"})

    data = "half0.csv" if name == "estimator" else "half1.csv"
    settings = [word for each in SMALL + VARIANTS.get(name, []) for word in ("--set", each)]
    if not (out / "models" / name).exists():
        command(
            "run", data, "--out", f"models/{name}", "--estimator", "models/estimator", *settings
        )
    if not (out / "reports" / name / "report.json").exists():
        command("evaluate", f"models/{name}", data, "--out", f"reports/{name}", *MEASURES)


if __name__ == "__main__":
    source, out = map(Path, sys.argv[1:])
    write_halves(source, out)
    with ThreadPoolExecutor(2) as pool:
        estimator = pool.submit(train, out, "estimator")
        others = [pool.submit(train, out, name) for name in VARIANTS if name != "estimated"]
        estimator.result()
        for job in [*others, pool.submit(train, out, "estimated")]:
            job.result()
    print(f"Compare them with: cave-train table {out / 'reports'}/*")
