"""Nothing of the user's is ever replaced, and nothing half written is left."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

import cave
from cave.bundle.reading import Bundle
from cave.bundle.writing import pack, write_bundle
from cave.outputs.guard import SharedFolder, check_file, write_file
from cave.outputs.seal import BLANK, is_intact, sealed
from tests.support.photos import TINY


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_seal_breaks_with_any_byte():
    for content in sealed(f"a,b\n{BLANK},2\n".encode()), sealed(b"\x89PNG"):
        assert is_intact(content) and not is_intact(content + b"\n")
        for n in range(len(content)):
            assert not is_intact(content[:n] + bytes([content[n] ^ 1]) + content[n + 1 :])


def test_only_our_own_unchanged_file_is_replaced_and_never_an_input(tmp_path):
    path = tmp_path / "new/a.png"
    write_file(path, b"first"), write_file(path, b"second")
    assert path.read_bytes().startswith(b"second")
    with pytest.raises(cave.OptionError, match="--force"):
        write_file(path, b"third", force=False)
    (tmp_path / "link").symlink_to(path)
    with pytest.raises(cave.OptionError, match="one of the inputs"):
        check_file(path, inputs=[tmp_path / "link"])
    for theirs in b"mine", path.read_bytes().replace(b"second", b"edited"):
        path.write_bytes(theirs)
        with pytest.raises(cave.OptionError, match="never replaced"):
            write_file(path, b"third")
        assert path.read_bytes() == theirs


@pytest.fixture
def report(tmp_path):
    return SharedFolder(tmp_path, "index.json", ["a.html", "b.csv"])


def test_a_shared_folder_replaces_its_own_files_and_leaves_the_rest(report, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    report.write({"version": 1}, {"a.html": b"1", "b.csv": b"1"})
    report.write({"version": 1}, {"a.html": b"2"})
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.html", "index.json", "notes.txt"]
    assert (tmp_path / "a.html").read_bytes() == b"2"


@pytest.mark.parametrize("earlier", [False, True])
@pytest.mark.parametrize("name", ["a.html", "b.csv", "index.json"])
def test_a_shared_folder_refuses_the_users_file_of_the_same_name(report, tmp_path, name, earlier):
    if earlier:
        report.write({"version": 1}, {"a.html": b"1"})
    with (tmp_path / name).open("a") as file:
        file.write(" ")
    before = contents(tmp_path)
    for attempt in lambda: report.check(force=True), lambda: report.write({}, {"a.html": b"2"}):
        with pytest.raises(cave.OptionError, match=f"{name} is not a file as CAVE wrote it"):
            attempt()
    assert contents(tmp_path) == before


def test_a_result_with_no_seal_is_never_replaced(report, tmp_path):
    (tmp_path / "index.json").write_text('{"version": 1, "files": {}}')
    shutil.copytree(TINY, tmp_path / "m")
    before = contents(tmp_path)
    for attempt in lambda: report.write({}, {"a.html": b"2"}), lambda: write_again(tmp_path / "m"):
        with pytest.raises(cave.CaveError, match=r"json is not a file as CAVE wrote it.*move it"):
            attempt()
    assert contents(tmp_path) == before


def write_again(folder, card="# New\n"):
    bundle = Bundle(TINY)
    files = {name: bundle.read(name) for name in bundle.manifest.files}
    write_bundle(folder, bundle.manifest, files, card, force=True)


@pytest.mark.parametrize("name", ["mine.safetensors", "atlas/000/mine.png", "atlas/000/all.png"])
def test_force_keeps_the_users_files_in_a_bundle(tmp_path, name):
    write_again(tmp_path)
    (tmp_path / name).write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(cave.BundleError, match=name):
        write_again(tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("text", ['{"format": 1, "files": {}}', "[]", "not JSON"])
def test_force_keeps_a_folder_with_some_other_manifest(tmp_path, text):
    (tmp_path / "manifest.json").write_text(text)
    with pytest.raises(cave.BundleError, match=r"manifest\.json"):
        pack(Bundle(TINY), tmp_path, force=True)
    assert (tmp_path / "manifest.json").read_text() == text


def test_additions_to_the_card_are_carried_over_once(tmp_path):
    card = tmp_path / "MODEL_CARD.md"
    write_again(tmp_path, "# First\n")
    card.write_bytes(card.read_bytes() + b"Approved on 3 ao\xfbt.\n")
    pack(Bundle(tmp_path), tmp_path, force=True), write_again(tmp_path), write_again(tmp_path)
    assert card.read_bytes().startswith(b"# New\n") and b"First" not in card.read_bytes()
    assert card.read_bytes().count(b"Approved on 3 ao\xfbt.") == 1


def test_a_card_that_was_rewritten_or_edited_within_is_carried_over_whole(tmp_path):
    write_again(tmp_path)
    (card := tmp_path / "MODEL_CARD.md").write_text("# Tiny\nWe say this.\n")
    write_again(tmp_path)
    card.write_text(card.read_text().replace("# New", "# New, and good"))
    write_again(tmp_path, "# Third\n")
    assert card.read_text().startswith("# Third") and cave.load(tmp_path).classes
    assert "We say this." in card.read_text() and "and good" in card.read_text()


@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_a_write_that_fails_changes_nothing(report, tmp_path, monkeypatch, fault):
    write_again(tmp_path / "m"), report.write({"version": 1}, {"a.html": b"1"})
    before, calls = contents(tmp_path), iter(range(99))

    def fail_every_second(_):
        if next(calls) % 2:
            raise fault

    monkeypatch.setattr(os, "fsync", fail_every_second)
    for attempt in (
        lambda: write_again(tmp_path / "m"),
        lambda: write_again(tmp_path / "new/deep/m"),
        lambda: report.write({"version": 2}, {"a.html": b"2"}),
    ):
        with pytest.raises((KeyboardInterrupt, cave.CaveError)):
            attempt()
        assert contents(tmp_path) == before


@pytest.mark.parametrize("kill", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_pack_leaves_no_litter(tmp_path, kill):
    program = f"import os; os.fsync = lambda _: os.kill(os.getpid(), {int(kill)}); "
    program += "import signal; signal.signal(2, signal.default_int_handler); "
    program += "from cave_service.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", program, "pack", TINY, tmp_path / "m"], check=False
    )
    assert done.returncode and (kill == signal.SIGKILL or not contents(tmp_path))
    pack(Bundle(TINY), tmp_path / "m")
    assert [path.name for path in tmp_path.iterdir()] == ["m"]
    assert json.loads((tmp_path / "m/manifest.json").read_text())["format"] == 1
