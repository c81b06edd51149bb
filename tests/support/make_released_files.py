"""Write what a user of commit 19b133f may have stored, with that commit's code:

    git archive --prefix=released/ 19b133f | tar -x -C /tmp
    PYTHONPATH=/tmp/released:/tmp/released/service:/tmp/released/training \\
        python tests/support/make_released_files.py tests/fixtures/released-1

The folder must never change afterwards.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from cave_training.discovery import runner, storage
from cave_training.evaluation.report.table import merge

import cave
from cave.bundle.names import Renames
from cave.terminal import progress_bars
from cave_training.data.source import Source
from cave_training.evaluation.options import Options
from cave_training.evaluation.runner import evaluate
from cave_training.recipes import load_recipe
from tests.support.photos import MOTORBIKE_BOX, TINY, blobs, motorbike
from tests.support.rendered import write_csv

RECIPE = """\
version = 1
epochs = 30
terms = "internal use only"

[extents]
kettle = [0.5, 0.65, 0.57]

[framing]
height = 96
"""
QUIET = progress_bars(show=False)


def write_json(path, content):
    path.write_text(json.dumps(content, indent=1) + "\n")


def write_data(folder, classes):
    folder.mkdir(parents=True)
    rows = []
    for seed in range(12):
        blobs(seed, (48, 32)).save(folder / f"{seed}.png")
        rows.append(
            {"image": f"{seed}.png", "class": classes[seed % 2 * 2]}
            | {"split": "train" if seed < 6 else "val", "x0": 8, "y0": 4, "x1": 36, "y1": 28}
            | {"azimuth": 30 * seed, "elevation": 10}
        )
    write_csv(folder / "objects.csv", rows)


def main(folder):
    tiny, data = cave.load(TINY), Source(folder / "data")
    write_data(data.path, tiny.classes)
    (folder / "recipe.toml").write_text(RECIPE)
    sources = {name: name for name in ("quick", "quick-1", "paper")}
    sources["recipe.toml"] = str(folder / "recipe.toml")
    write_json(
        folder / "recipes.json", {key: load_recipe(s).model_dump() for key, s in sources.items()}
    )
    names = Renames().file(tiny.bundle.atlas).decode()
    (folder / "names.toml").write_text(
        names.replace('# "Kettle/1" = "part 1"', '"Kettle/1" = "Tülle"'), "utf-8"
    )

    reports = []
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch)
        for method in ("cave", "ice", "mcd", "pcx"):
            options = Options(measure=("all",), levels=(2,))
            if method != "cave":
                fit = storage.Options(method=method, concepts=3)
                runner.discover(tiny, data, out, fit, QUIET)
                (folder / method).mkdir()
                for name in (storage.FACTS, storage.CONCEPTS):
                    shutil.copy(out / name, folder / method)
                options = options.model_copy(update={"method": str(folder / method)})
            reports.append(evaluate(tiny.bundle, data, out, options, QUIET))
            shutil.copy(out / "report.json", folder / f"report-{method}.json")
    write_json(folder / "table.json", merge(reports))

    answer = cave.load().explain(motorbike(), box=MOTORBIKE_BOX, pose=True, objects=True)
    recorded = answer.to_dict("none")
    del recorded["overlay"], recorded["engine"], recorded["model"]["name"]
    write_json(folder / "built-in.json", recorded)
    np.save(folder / "built-in.npy", [concept.heatmap[::16, ::16] for concept in answer.concepts])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
