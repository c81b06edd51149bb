"""`cave export`, in plain ONNX Runtime and in a browser. The learners' tests try their heads."""

import json
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import numpy as np
import pytest

import cave
from cave.head.conformal import Conformal
from tests.support.exported import assert_agrees
from tests.support.photos import ROOT, TINY, blobs, motorbike
from tests.support.servers import assert_one_line_error, command

WEB = ROOT / "node_modules/onnxruntime-web/dist"
RUN = """async (shape) => {
  const ort = await import("/ort.wasm.min.mjs");
  const session = await ort.InferenceSession.create("/model.onnx");
  const pixels = new Uint8Array(await (await fetch("/pixels")).arrayBuffer());
  const found = await session.run({ image: new ort.Tensor("uint8", pixels, shape) });
  return [found.label.data[0], ...found.probabilities.data];
}"""


def test_a_resnet_agrees_for_photos_of_any_shape(tiny, tmp_path):
    photos = [
        blobs(n, size)
        for n, size in enumerate([(200, 150), (61, 403), (2500, 1333), (17, 20), (500, 40)])
    ]
    assert_agrees(tiny, tmp_path / "tiny.onnx", photos)


@pytest.mark.slow
def test_the_built_in_model_agrees_here_and_in_chromium(model, browser, tmp_path):
    if not WEB.is_dir():
        pytest.skip("onnxruntime-web is not installed: run npm install")
    photo = motorbike()
    assert_agrees(model, tmp_path / "model.onnx", [photo, photo.crop((0, 150, photo.width, 300))])
    pixels = np.asarray(photo.convert("RGB"))[None]
    (tmp_path / "pixels").write_bytes(pixels.tobytes())
    (tmp_path / "index.html").write_text("<!doctype html>")

    for path in WEB.glob("ort*"):
        (tmp_path / path.name).symlink_to(path)
    files = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), files) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        page = browser.new_page()
        page.goto(f"http://127.0.0.1:{server.server_port}/")
        label, *found = page.evaluate(RUN, list(pixels.shape))
        server.shutdown()
    assert label == "motorbike"
    assert found == pytest.approx(list(model.classify(photo).probabilities.values()), abs=0.002)


def test_it_decides_and_gives_no_label_to_what_is_too_small(tmp_path):
    model, photos = cave.load(TINY), [blobs(n, (97, 71)) for n in range(8)]
    tops = [max(model.classify(photo).probabilities.values()) for photo in photos]
    labels, head = np.arange(9 * len(model.classes)) % len(model.classes), model.engine.head
    scores = np.full(len(labels), (1 - np.median(tops)) / (len(model.classes) - 1))
    calibration = head.calibration.model_copy(update={"least_area": 1024, "threshold": 0.0})
    conformal = Conformal(labels, np.arange(len(labels)), scores, 0 * scores)
    model.bundle.head = head = replace(head, calibration=calibration, conformal=conformal)
    model.engine = replace(model.engine, head=head)
    outcomes = {model.classify(photo, miss_rate=0.1).decision.outcome for photo in photos}
    assert outcomes == {"accept", "review"} and not model.classify(blobs(0, (30, 30))).label
    photos.insert(1, blobs(0, (30, 30)))
    assert_agrees(model, tmp_path / "tiny.onnx", photos, miss_rate=0.1)


def test_the_command_replaces_only_its_own_file_and_only_when_forced(tmp_path):
    path = tmp_path / "tiny.onnx"
    assert command("cave", "export", TINY, path).returncode == 0
    assert json.dumps("spoon").encode() in path.read_bytes()
    assert_one_line_error(command("cave", "export", TINY, path), "--force")
    assert command("cave", "export", TINY, path, "--force").returncode == 0
    path.write_bytes(b"mine")
    assert_one_line_error(command("cave", "export", TINY, path, "--force"), "never replaced")
