import json
import sys

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from cave_training.learners.registry import load_recipe
from tests.support import forked
from tests.support.photos import ROOT
from tests.support.rendered import RESNET18, SMALL
from tests.support.servers import command, free_port, wait_for
from tests.support.training import trained_model

pytestmark = pytest.mark.long

BRIEF = [*SMALL, RESNET18, "framing.height=32", "framing.width=32", "batch_size=30"]
AVERAGED = ["learn_gaussians=false", "echoes=1"]  # parameters are shared by their gradients anyway
LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


def settings(*more):
    return [word for setting in (*BRIEF, *more) for word in ("--set", setting)]


def scalars(work, tag):
    (folder,) = [path for path in work.iterdir() if path.is_dir() and path.name != "features"]
    return {
        event.step: event.value for event in EventAccumulator(str(folder)).Reload().Scalars(tag)
    }


def test_after_kill_9_the_same_command_ends_where_an_unbroken_run_does(
    rendered, tiny_backbone, tmp_path
):
    broken, unbroken = tmp_path / "broken", tmp_path / "unbroken"
    arguments = ["fit", rendered, *settings("epochs=20", f"backbone={tiny_backbone}"), "--work"]
    with forked.started(*arguments, broken):
        wait_for(lambda: list(broken.glob("*.pt")), 180)
    assert "Resuming after epoch" in command("cave-train", *arguments, broken).stderr
    assert command("cave-train", *arguments, unbroken).returncode == 0
    a, b = (torch.load(next(work.glob("*.pt"))) for work in (broken, unbroken))
    assert a["epochs"] == 20 and all(
        torch.equal(v, b["learner"][k]) for k, v in a["learner"].items()
    )
    for tag in ("loss/contrastive", "accuracy/val"):
        assert scalars(broken, tag) == scalars(unbroken, tag) and len(scalars(broken, tag)) == 20


def test_two_processes_keep_the_same_weights_and_banks(rendered, tmp_path):
    launch = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    script = [
        ROOT / "tests/support/each_rank.py",
        rendered,
        tmp_path,
        json.dumps([*BRIEF, "epochs=2", *AVERAGED]),
    ]
    result = command("torchrun", *launch, *script, GLOO_SOCKET_IFNAME=LOOPBACK)
    assert result.returncode == 0, result.stderr
    first, second = (torch.load(tmp_path / f"rank{rank}") for rank in (0, 1))
    assert all(torch.equal(value, second["state"][name]) for name, value in first["state"].items())
    assert not torch.equal(first["points"], second["points"]) and len(first["points"]) == 15
    assert first["state"]["banks.averages"].norm(dim=2).median() > 0.01

    # Both resume from the first one's checkpoint, and only it writes the bundle.
    run = [
        "-m",
        "cave_training",
        "run",
        rendered,
        *settings("epochs=2", *AVERAGED),
        "--work",
        tmp_path,
    ]
    launch = ["launch", "--multi_gpu", "--num_processes=2", "--main_process_ip=127.0.0.1"]
    launch += [f"--main_process_port={free_port()}"]
    result = command(
        "accelerate", *launch, *run, "--out", tmp_path / "m", GLOO_SOCKET_IFNAME=LOOPBACK
    )
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("Resuming after epoch 2") == result.stdout.count("Wrote") == 1


def test_the_paper_recipes_loss_falls(rendered, tmp_path):
    small = [RESNET18, "framing.height=32", "framing.width=32", "gaussians=40", "batch_size=15"]
    recipe = load_recipe("paper", [*small, "epochs=3", "accumulate=2", "views.placement=box"])
    trained_model(rendered, recipe, tmp_path)
    losses = scalars(tmp_path, "loss/contrastive")
    assert losses[3] < losses[2] < losses[1] and losses[3] != pytest.approx(losses[1], rel=0.05)
