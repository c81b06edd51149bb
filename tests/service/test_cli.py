import importlib.metadata
import json
import tomllib

import pytest

from tests.support.photos import FIXTURES, ROOT, TINY, blobs, decode
from tests.support.servers import assert_one_line_error, command


@pytest.fixture
def cave(tmp_path):
    (tmp_path / "photos" / "deep").mkdir(parents=True)
    for seed, name in enumerate(["a.png", "a.JPG", "deep/a.png"]):
        blobs(seed).save(tmp_path / "photos" / name)
    for junk in ("notes.txt", "._a.png"):
        (tmp_path / "photos" / junk).write_text("not a photo")
    return lambda *arguments: command("cave", *arguments, cwd=tmp_path, CAVE_MODEL=str(TINY))


def test_classify_prints_the_librarys_answer(cave, tiny, tmp_path):
    answer = tiny.classify(tmp_path / "photos/a.png", box="8,4,90,60")
    line = cave("classify", "photos/a.png", "--box", "8,4,90,60", "--json").stdout
    assert json.loads(line) == {"file": "photos/a.png", **answer.to_dict()}
    assert cave("classify", "photos/a.png", "--box", "8,4,90,60").stdout.startswith(
        f"photos/a.png: {answer.label} ("
    )


def test_precision_is_a_flag(cave):
    transformer = FIXTURES / "format-2/tiny"
    line = cave("classify", "photos/a.png", "--json", "--model", transformer, "--precision=int8")
    assert json.loads(line.stdout)["engine"]["precision"] == "int8"


def test_a_bad_photo_in_a_folder_is_reported_and_the_run_goes_on(cave, tmp_path):
    (tmp_path / "photos" / "b\x1b[2J.jpg").write_text("broken")
    result = cave("classify", "photos", "--json")
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert result.returncode == 1 and ["error" in line for line in lines] == [
        False,
        False,
        True,
        False,
    ]
    assert "\x1b" not in result.stderr


def test_explain_gives_each_photo_its_own_picture(cave, tmp_path):
    for _ in range(2):  # the second run must not explain the first one's pictures
        assert cave("explain", "photos", "-o", "photos/why").returncode == 0
    written = sorted(
        p.relative_to(tmp_path / "photos/why").as_posix()
        for p in (tmp_path / "photos/why").rglob("*.png")
    )
    assert written == ["a.JPG.why.png", "a.png.why.png", "deep/a.why.png"]
    assert cave("explain", "photos/a.png", "-o", "new/one.png").returncode == 0
    assert decode((tmp_path / "new/one.png").read_bytes()).width == 480


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("classify missing.jpg", "missing.jpg"),
        ("classify photos/notes.txt", "not a supported image"),
        ("classify photos --box 1,2", "four numbers"),
        ("classify photos --target fork", "spoon"),
        ("classify photos --concepts many", "--concepts"),
        ("classify photos --precision int4", "int8"),
        ("classify photos --colour", "--colour"),
        ("explain photos/a.png", "-o"),
        ("explain photos -o one.png", "folder"),
        ("explain photos/a.png -o photos/a.png", "one of the photos"),
        ("explain photos/a.png -o photos/notes.txt/why.png", "notes.txt"),
        ("pack pascal12 photos", "not a bundle"),
    ],
)
def test_a_mistake_gives_one_line(cave, arguments, words):
    assert_one_line_error(cave(*arguments.split()), words)


def test_linked_folders_are_read_and_a_loop_is_named(cave, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/linked").symlink_to("../photos/deep")
    (tmp_path / "mine/round").symlink_to(".")
    (tmp_path / "mine/drive").symlink_to("unmounted")
    result = cave("classify", "mine")
    assert "mine/drive is a link to nothing" in result.stderr
    assert [line.split(":")[0] for line in result.stdout.splitlines()] == ["mine/linked/a.png"]
    assert "mine/round is a link that loops" in result.stderr and result.returncode == 0


def test_explain_replaces_its_own_picture_and_no_other(cave, tmp_path):
    assert [cave("explain", "photos/a.png", "-o", "why.jpg").returncode for _ in "12"] == [0, 0]
    before = (tmp_path / "photos/a.JPG").read_bytes()
    assert_one_line_error(cave("explain", "photos/a.png", "-o", "photos/a.JPG"), "never replaced")
    assert (tmp_path / "photos/a.JPG").read_bytes() == before


@pytest.mark.parametrize("program", ["cave", "cave-train"])
def test_the_version_is_the_installed_packages(program):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert (
        command(program, "--version").stdout == importlib.metadata.version(project["name"]) + "\n"
    )
