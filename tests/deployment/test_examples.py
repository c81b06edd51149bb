"""The manual's Python and curl examples, run as they are printed."""

import os
import re
import subprocess
import sys

import pytest
from huggingface_hub.constants import HF_HOME

from tests.support import reference
from tests.support.photos import ROOT, encode, motorbike
from tests.support.servers import BIN, serving
from tests.support.shapes import lay_out

pytestmark = pytest.mark.slow
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *ROOT.glob("C*.md")]
BLOCKS = [
    (page.stem, *block)
    for page in PAGES
    for block in re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)
]
MODULE = re.compile(r"# (\w+\.py)")  # a block that starts so is a file for the next block
CALLS = [
    pytest.param(kind, code, id=page)
    for page, kind, code in BLOCKS
    if (kind == "python" and not MODULE.match(code)) or re.search(r"curl .*localhost", code)
]
PLUGINS = [
    pytest.param(code, BLOCKS[at + 1][2], id=found[1])
    for at, (_, _, code) in enumerate(BLOCKS)
    if (found := MODULE.match(code))
]


@pytest.fixture(scope="module")
def address(model):
    with serving(model) as client:
        yield client.base_url.netloc.decode()


def run(kind, code, folder):
    # curl must fail on an error's status, or any answer would pass.
    strict = 'set -eo pipefail; curl() { command curl -sS --fail-with-body "$@"; }\n'
    program = [sys.executable, "-c", code] if kind == "python" else ["bash", "-c", strict + code]
    variables = {"PATH": f"{BIN}:{os.environ['PATH']}", "no_proxy": "127.0.0.1"}
    variables |= {"HF_HOME": HF_HOME, "XDG_CACHE_HOME": str(folder)}  # features stay out of ours
    done = subprocess.run(
        program, cwd=folder, env=os.environ | variables, capture_output=True, timeout=300
    )
    assert done.returncode == 0, (done.stdout[-500:], done.stderr[-2000:])


@pytest.mark.parametrize(("kind", "code"), CALLS)
def test_an_example_runs(address, tmp_path, kind, code):
    for number, name in enumerate(("red", "yellow")):
        lay_out(tmp_path / "photos", name, range(6 * number, 6 * number + 6))
        lay_out(tmp_path / "test-photos", name, [100 + number])
    for name in "car.jpg", "bus.jpg", "new.jpg":
        (tmp_path / name).write_bytes(encode(motorbike(), "JPEG"))
    if "model.onnx" in code:
        run("sh", "cave export pascal12 model.onnx", tmp_path)
    run(kind, code.replace("localhost:8000", address), tmp_path)


@pytest.mark.parametrize(("module", "commands"), PLUGINS)
def test_a_researchers_own_code_is_measured(tmp_path, module, commands):
    (tmp_path / MODULE.match(module)[1]).write_text(module)
    (tmp_path / "data").mkdir()
    (tmp_path / "data/a.jpg").write_bytes(encode(motorbike(), "JPEG"))
    rows = "image,class,x0,y0,x1,y1", "a.jpg,motorbike,100,50,700,470"
    (tmp_path / "data/objects.csv").write_text("\n".join(rows))
    run("sh", commands, tmp_path)
    (report,) = tmp_path.glob("reports/*/report.json")
    assert '"localisation.box"' in report.read_text()


def test_the_examples_were_found_and_a_bad_one_fails(address, tmp_path):
    assert len(CALLS) >= 8 and len(PLUGINS) == 2
    with pytest.raises(AssertionError, match="no_such_route"):
        run("sh", f"curl {address}/nowhere", tmp_path)


def test_every_link_in_the_manual_leads_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
        return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}

    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (
                page,
                path,
                anchor,
            )


def test_the_reference_is_what_make_docs_writes():
    assert {
        path: path.read_text("utf-8") for path in reference.FOLDER.iterdir()
    } == reference.pages()


def test_every_option_and_field_of_an_answer_has_a_meaning():
    rows = [row for row in "".join(reference.http()).splitlines() if row.startswith("| `")]
    assert len(rows) > 120 and not [row for row in rows if row.endswith("|  |")]
