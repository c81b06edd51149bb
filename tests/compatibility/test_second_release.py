"""What commit c342a19 stored, and the commands that it had, still hold."""

import json

import pytest
import typer

import cave
from cave_training.cli import app
from tests.support.answers import assert_holds
from tests.support.photos import FIXTURES

RELEASED = FIXTURES / "released-2"


def recorded(name):
    return json.loads((RELEASED / name).read_bytes())


@pytest.mark.parametrize("name", ["volumes", "edited"])
def test_a_bundle_gives_its_answer(name):
    answer = cave.load(RELEASED / name).explain(RELEASED / "data/15.png", pose=True)
    assert_holds(answer.to_dict("none"), recorded("answers.json")[name], tolerance=1e-3)


def test_every_command_takes_what_it_took():
    commands = typer.main.get_command(app).commands
    for name, before in recorded("commands.json").items():
        now = {each.opts[0]: [each.required, each.multiple] for each in commands[name].params}
        assert {flag: now.get(flag) for flag in before} == before, name
        assert [w for w in now if w[0] != "-"] == [w for w in before if w[0] != "-"], name
        assert not any(now[flag][0] for flag in now.keys() - before.keys()), name
