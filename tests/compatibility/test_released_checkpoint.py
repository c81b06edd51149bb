"""A checkpoint is too large to commit, so the released code writes one here."""

import os
import subprocess
import sys

import pytest
import torch

from cave.terminal import progress_bars
from cave_training import pipeline
from cave_training.recipes import load_recipe
from tests.support.photos import ABSENT, ROOT
from tests.support.rendered import SMALL

pytestmark = pytest.mark.slow

BRIEF = [*SMALL, "epochs=2", "framing.height=32", "framing.width=32", "batch_size=30"]
SCRIPT = """
import shutil, sys
from pathlib import Path
from cave.terminal import progress_bars
from cave_training import pipeline
from cave_training.learners.volumes import loop
from cave_training.recipes import load_recipe

assert Path(pipeline.__file__).is_relative_to(Path.cwd())
data, save = Path(sys.argv[1]), loop.save_checkpoint

def save_and_keep(path, epochs, *rest):
    save(path, epochs, *rest)
    if epochs == 1:
        shutil.copytree(path.parent, path.parent.with_name("halfway"))

loop.save_checkpoint = save_and_keep
for name in ("quick", "quick-1"):
    recipe = load_recipe(name, sys.argv[2:])
    pipeline.train(data, recipe, progress_bars(False), Path(name, "whole"), "")
"""


@pytest.fixture(scope="module")
def released(rendered, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    git = ["git", "archive", "19b133f", "cave", "training"]
    archive = subprocess.run(git, cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"{ABSENT}the git history")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    subprocess.run(
        [sys.executable, "-c", SCRIPT, rendered, *BRIEF],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(folder / "training")},
        check=True,
    )
    return folder


@pytest.mark.parametrize("name", ["quick", "quick-1"])
def test_a_released_run_resumes_and_ends_where_it_would_have(released, rendered, name, capsys):
    halfway, whole = released / name / "halfway", released / name / "whole"
    pipeline.train(rendered, load_recipe(name, BRIEF), progress_bars(False), halfway, "")
    assert "Resuming after epoch 1" in capsys.readouterr().err
    ours, theirs = (torch.load(next(folder.glob("*.pt"))) for folder in (halfway, whole))
    assert ours["epochs"] == 2
    torch.testing.assert_close(ours["learner"], theirs["learner"], rtol=0, atol=0)
