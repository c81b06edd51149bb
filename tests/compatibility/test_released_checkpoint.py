"""A checkpoint is too large to commit, so the released code writes one here."""

import os
import shutil
import subprocess
import sys

import pytest
import torch

from cave.progress import reporting
from cave_training import stages
from tests.support.photos import ABSENT, ROOT
from tests.support.rendered import SMALL

pytestmark = pytest.mark.slow

BRIEF = [*SMALL, "epochs=2", "framing.height=32", "framing.width=32", "batch_size=30"]
SCRIPT = """
import shutil, sys
from pathlib import Path
from cave.terminal import progress_bars
from cave_training import pipeline
from cave_training.fitting import loop
from cave_training.recipes import load_recipe

assert Path(pipeline.__file__).is_relative_to(Path.cwd())
data, save = Path(sys.argv[1]), loop.save_checkpoint

def save_and_keep(path, epochs, *rest):
    save(path, epochs, *rest)
    if epochs == 1:
        shutil.copytree(path.parent, path.parent.with_name("halfway"))

loop.save_checkpoint = save_and_keep
for name in sys.argv[2].split():
    recipe = load_recipe(name, sys.argv[3:])
    pipeline.train(data, recipe, progress_bars(False), Path(name, "whole"), "")
"""


@pytest.mark.parametrize(("commit", "recipes"), [("19b133f", "quick quick-1"), ("c342a19", "dino")])
def test_a_released_run_resumes_and_ends_where_it_would_have(
    rendered, tiny_backbone, tmp_path, commit, recipes
):
    git = ["git", "archive", commit, "cave", "training"]
    if (archive := subprocess.run(git, cwd=ROOT, capture_output=True)).returncode:
        pytest.skip(f"{ABSENT}the git history")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=tmp_path, check=True)
    (tmp_path / "font_source_sans_pro.py").write_text("SourceSansPro = None")  # nothing is drawn
    own = shutil.copytree(tiny_backbone, tmp_path / "backbone")
    changes = [*BRIEF, f"backbone={own}"] if recipes == "dino" else BRIEF
    subprocess.run(
        [sys.executable, "-c", SCRIPT, rendered, recipes, *changes],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path / "training")},
        check=True,
    )

    def run(name, work):
        with reporting((said := []).append):
            stages.fit(rendered, recipe=name, set=changes, work=work)
        return str(said), torch.load(max(work.glob("*.pt"), key=os.path.getmtime))["learner"]

    for name in recipes.split():
        theirs = torch.load(next(tmp_path.glob(f"{name}/whole/*.pt")))["learner"]
        theirs = {key: values for key, values in theirs.items() if not key.startswith("baseline.")}
        said, ours = run(name, tmp_path / name / "halfway")
        assert "Resuming after epoch 1" in said
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    if recipes == "dino":  # and started afresh, since the backbone is newer, it gives the same
        (own / "model.safetensors").touch()
        said, ours = run("dino", tmp_path / "dino/whole")
        assert "Resuming" not in said and "is older than" in said
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
