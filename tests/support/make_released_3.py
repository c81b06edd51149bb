"""Write what a user of commit 3917de5 may have stored, with that commit's code:

    git archive --prefix=released/ 3917de5 | tar -x -C /tmp
    PYTHONPATH=/tmp/released:/tmp/released/service:/tmp/released/training \\
        python tests/support/make_released_3.py tests/fixtures/released-3

The folder must never change afterwards.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from cave_training.studio.saving import save
from cave_training.studio.session import Session

import cave
from cave_training import train
from cave_training.data.source import Source
from cave_training.learners.registry import load_recipe
from cave_training.studio import decisions as kinds
from tests.support.engines import write_tiny_dinov2
from tests.support.rendered import write_csv
from tests.support.shapes import COLOURS, ODD, drawn, lay_out

CLASSES = "red", "yellow", "pink"
SMALL = "--work WORK --set backbone=WORK/dinov2 --set framing.size=42 --set examples=1"
CLUSTERS = "--set concepts=2 --set background_concepts=4"
VOLUMES = "--set gaussians=12 --set epochs=2 --set batch_size=6 --set views.renders=0"
COMMANDS = f"""\
run data --out volumes {SMALL} {CLUSTERS} {VOLUMES} --set part_gate=true
run data --out appearance --recipe appearance {SMALL} {CLUSTERS}
run data --out evidence --poses none {SMALL} --set concepts=3
run data --out inspection --normal red {SMALL} --set resolution=56
edit evidence --out edited --off red/1 --drop pink --name red/0=rim --data data"""
BUNDLES = "volumes", "appearance", "evidence", "inspection", "edited", "decided"
RECIPES = {
    "first-quick.toml": 'version = 1\nbase = "quick-1"\nepochs = 30\n',
    "no-words.toml": 'version = 1\nbase = "evidence"\nvocabulary = ""\nconcepts = 9\n',
}


def write_json(path, content):
    Path(path).write_text(json.dumps(content, indent=1) + "\n")


def decide(work):
    """Make each kind of decision in the studio, and save the model."""
    session = Session(cave.load("evidence"), Source(Path("data")), work)
    session.keep_in(Path("evidence.decisions.json"))
    shot, (named, off, *_) = session.shelf.shot, session.plan.parts
    for decision in (
        kinds.Name(do="name", part=named, text="Mitte ö"),
        kinds.Off(do="off", part=off, only="yellow"),
        kinds.Point(do="point", photo=shot(0), x=16, y=16, text="centre"),
        kinds.Avoid(do="avoid", photo=shot(1), x=2, y=2),
        kinds.Label(do="label", photo=shot(2), label="red"),
        kinds.Exclude(do="exclude", photo=shot(3)),
        kinds.Dismiss(do="dismiss", finding="suspect red/part 0"),
    ):
        session.decide(decision)
    save(session, Path("decided"))


def fool(work):
    """Train on discs of which one class has a sticker, with the real backbone."""
    for number, name in enumerate(list(COLOURS)[:3]):
        lay_out(work / "discs", name, range(100 * number, 100 * number + 20), sticker=name == ODD)
    changes = {"framing.size": 112, "concepts": 8, "epochs": 1, "half_weights": True}
    train(work / "discs", "fooled", recipe="appearance", set=changes, work=work)
    shutil.make_archive("discs", "zip", work / "discs")  # A class's name is no legal folder's.


def main(work):
    fool(work)
    write_tiny_dinov2(work / "dinov2", width=8, depth=3)
    Path("data").mkdir()
    rows = []
    for seed in range(36):
        name = CLASSES[seed % 3]
        drawn(name, seed).resize((32, 32)).save(f"data/{seed}.png")
        rows.append(
            {"image": f"{seed}.png", "class": name, "split": "train" if seed < 27 else "val"}
            | {"azimuth": 17 * seed % 360, "elevation": 10}
        )
    write_csv(Path("data/objects.csv"), rows)
    for line in COMMANDS.splitlines():
        words = line.replace("WORK", str(work)).split()
        subprocess.run([sys.executable, "-m", "cave_training", *words], check=True)
    decide(work)

    answers = {}
    for name in BUNDLES:
        model = cave.load(name)
        whole = model.explain("data/28.png", versus="auto", verify=True)
        hidden = model.classify("data/30.png", hide=(0, 0, 16, 16), objects=True)
        answers[name] = whole.to_dict("none"), hidden.to_dict()
        del answers[name][0]["overlay"]
        for answer in answers[name]:
            del answer["engine"]
    write_json("answers.json", answers)
    for name, text in RECIPES.items():
        Path(name).write_text(text)
    names = "dino", "evidence", "inspection", *RECIPES
    write_json("recipes.json", {name: load_recipe(name).model_dump() for name in names})


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
