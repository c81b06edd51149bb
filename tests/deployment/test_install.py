"""The wheel, installed away from the checkout."""

import json
import os
import subprocess
import sys
import sysconfig

import pytest

from tests.support.photos import ROOT, decode, motorbike
from tests.support.servers import command


@pytest.mark.slow
def test_the_wheel_explains_a_photo_with_no_further_step(tmp_path):
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target"]
    subprocess.run([*install, tmp_path / "site", ROOT], check=True)
    motorbike().save(tmp_path / "photo.jpg")
    # -S keeps out the editable install's path file, so the checkout cannot stand in.
    paths = os.pathsep.join([str(tmp_path / "site"), sysconfig.get_path("purelib")])
    arguments = [tmp_path / "site/bin/cave", "explain", "photo.jpg", "-o", "why.png", "--json"]
    result = subprocess.run(
        [sys.executable, "-S", *arguments],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": paths},
        capture_output=True,
    )
    assert json.loads(result.stdout or "{}").get("label") == "motorbike", result.stderr
    assert decode((tmp_path / "why.png").read_bytes()).width == 741
    shipped = sorted(path.name for path in (tmp_path / "site/cave/model_store").iterdir())
    assert shipped == ["pascal12", "pascal12-base"]
    for data_file in (
        "cave_training/recipes/dino.toml",
        "cave_training/pages/report.html",
        "cave_research/posthoc/discovery.html",
    ):
        assert (tmp_path / "site" / data_file).exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("platform", "runtime", "more"),
    [
        ("aarch64-manylinux_2_36", "onnxruntime", set()),
        ("aarch64-apple-darwin", "onnxruntime", {"embreex"}),
        ("x86_64-pc-windows-msvc", "onnxruntime-gpu", {"embreex", "nvidia-cudnn-cu13"}),
    ],
)
def test_other_platforms_can_install_it(platform, runtime, more):
    how = "--extra gpu --python-version 3.11 --only-binary :all: --no-annotate --no-header"
    words = "pip", "compile", "pyproject.toml", "--python-platform", platform, *how.split()
    result = command("uv", *words, cwd=ROOT, MACOSX_DEPLOYMENT_TARGET="14.0")
    chosen = {line.partition("==")[0] for line in result.stdout.splitlines()}
    varying = {"onnxruntime", "onnxruntime-gpu", "embreex", "nvidia-cudnn-cu13"}
    assert chosen & varying == {runtime, *more}, result.stderr


def test_telemetry_is_off_before_onnx_runtime_is_imported():
    script = """
import os, sys
os.environ.pop("ORT_DISABLE_TELEMETRY", None)
def watch(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        print(os.environ.get("ORT_DISABLE_TELEMETRY"))
sys.addaudithook(watch)
import cave
"""
    assert command("python", "-c", script).stdout == "1\n"


@pytest.mark.long
def test_the_gpu_check_goes_through_its_steps_on_a_cpu():
    words = "-m", "tests.support.gpu_check", "--cpu"
    result = command("python", *words, cwd=ROOT, HF_HUB_OFFLINE="1")
    assert "right, by the bundle" in result.stdout and "Passed" in result.stdout, result.stderr
    assert "Conv" in result.stdout and "alternating" in result.stdout
