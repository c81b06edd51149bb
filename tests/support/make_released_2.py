"""Write what a user of commit c342a19 may have stored, with that commit's code:

    git archive --prefix=released/ c342a19 | tar -x -C /tmp
    PYTHONPATH=/tmp/released:/tmp/released/service:/tmp/released/training \\
        python tests/support/make_released_2.py tests/fixtures/released-2

The folder must never change afterwards.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import cave
from cave_training.recipes import load_recipe
from tests.support.engines import write_tiny_dinov2
from tests.support.photos import blobs
from tests.support.rendered import write_csv

SMALL = "--set framing.size=42 --set concepts=2 --set examples=1 --set background_concepts=4"
VOLUMES = "--set gaussians=12 --set epochs=2 --set batch_size=6 --set views.renders=0"
COMMANDS = f"""\
run data --out volumes --set backbone=WORK/dinov2 KEEP {SMALL} {VOLUMES}
run data --out WORK/flat --poses none --set backbone=WORK/dinov2 KEEP {SMALL}
edit WORK/flat --out edited --off pan/1 --add WORK/cup
rivals volumes data --out WORK/rivals --methods tesnet --views 20 --epochs 1 --concepts 2 KEEP
evaluate volumes data --out report --method WORK/rivals/tesnet --measure accuracy KEEP
audit edited data --out audit
compare WORK/flat edited data --out comparison"""


def write_json(path, content):
    Path(path).write_text(json.dumps(content, indent=1) + "\n")


def main(work):
    write_tiny_dinov2(work / "dinov2", width=8, depth=2)
    (work / "cup").mkdir(), Path("data").mkdir()
    rows = []
    for seed in range(20):
        blobs(100 + seed, (32, 24)).save(work / f"cup/{seed}.png")
        blobs(seed, (32, 24)).save(f"data/{seed}.png")
        rows.append(
            {"image": f"{seed}.png", "class": ("pan", "pot")[seed % 2]}
            | {"split": "train" if seed < 14 else "val", "azimuth": 17 * seed, "elevation": 10}
        )
    write_csv(Path("data/objects.csv"), rows)
    for line in COMMANDS.splitlines():
        words = line.replace("KEEP", "--work WORK").replace("WORK", str(work)).split()
        subprocess.run([sys.executable, "-m", "cave_training", *words], check=True)
    shutil.copytree(work / "rivals/tesnet", "tesnet")
    Path("report/report.json").rename("report-tesnet.json")
    shutil.rmtree("report")

    answers = {}
    for name in "volumes", "edited":
        answers[name] = cave.load(name).explain("data/15.png", pose=True).to_dict("none")
        del answers[name]["overlay"], answers[name]["engine"]
    write_json("answers.json", answers)
    write_json("recipes.json", {n: load_recipe(n).model_dump() for n in ("dino", "appearance")})


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
