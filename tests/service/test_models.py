"""Several models in one service, replacing them, and the checks of the device."""

import copy
import shutil
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from playwright.sync_api import expect
from safetensors.numpy import load

import cave
from cave.bundle.manifest import KNOWN, WEIGHTS
from cave.bundle.reading import Bundle
from cave.bundle.writing import known_files, rewrite, tensor_file
from cave.graph import gpu, sessions
from tests.support.browser import settle, upload
from tests.support.bundles import copy_tiny
from tests.support.photos import FIXTURES, TINY, blobs
from tests.support.servers import (
    assert_one_line_error,
    assert_problem,
    command,
    metric,
    serve_command,
    serving,
    wait_for,
)

OTHER = FIXTURES / "format-2/tiny"


@pytest.fixture(scope="module")
def other():
    return cave.load(OTHER)


@pytest.fixture
def proved(other, tmp_path):
    rewrite(other.bundle, tmp_path / "proved", known_files(other.engine))
    return tmp_path / "proved"


def changed(folder, name, change):
    bundle = Bundle(folder)
    tensors = load(bundle.read(name))
    rewrite(bundle, folder, {name: tensor_file(tensors | change(tensors))}, True)
    return folder


def version(client, png, **params):
    return client.post("/classify", content=png, params=params).json()["model"]["version"]


def test_model_picks_by_version_or_folder_and_the_first_is_the_default(tiny, other, proved, png):
    with serving([tiny, cave.load(proved)]) as client:
        assert client.get("/models").json()["models"] == [
            {"name": "tiny", "version": tiny.version, "default": True, "folder": "tiny"},
            {"name": "tiny", "version": other.version, "default": False, "folder": "proved"},
        ]
        picked = [version(client, png, model=m) for m in ("", "tiny", "proved", other.version)]
        assert picked == [tiny.version] * 2 + [other.version] * 2
        assert client.get("/concepts?model=proved").json()["classes"][1]["concepts"] == 2
        assert_problem(client.get("/model?model=third"), 409, tiny.version, other.version)


def test_models_on_one_backbone_share_it_and_keep_their_own_answers(other, proved):
    def decoder(weights):
        return {name: -values for name, values in weights.items() if "decoder.layers.0" in name}

    second = cave.load(changed(proved, WEIGHTS, decoder))
    assert second.explain(blobs(0)).similarities != other.explain(blobs(0)).similarities
    first_parts, second_parts = (
        [*m.engine.extractor.session.sessions, *m.engine.tracer._rules._routing.sessions]
        for m in (other, second)
    )
    shared = [a is b for a, b in zip(first_parts, second_parts, strict=True)]
    assert shared == [True, False, False, True]  # the backbone, each way, but not the decoder


def test_a_watched_bundle_is_replaced_under_load_and_a_bad_one_is_not(other, tmp_path, png, caplog):
    folder = copy_tiny(tmp_path / "live")
    first, done = cave.load(folder), threading.Event()
    with serving(first, watch_seconds=0.05) as client, ThreadPoolExecutor(2) as pool:

        def keep_asking():
            seen = set()
            while not done.is_set():
                seen.add(version(client, png))
            return seen

        asking = [pool.submit(keep_asking) for _ in range(2)]
        try:
            (folder / "concepts.safetensors").write_bytes(b"half copied")
            wait_for(lambda: metric(client, 'cave_reloads_total{result="failed"}'))
            assert version(client, png) == first.version and "Cannot reload" in caplog.text
            shutil.rmtree(folder)
            shutil.copytree(OTHER, folder)
            wait_for(lambda: version(client, png) == other.version)
        finally:
            done.set()
        assert set().union(*(each.result() for each in asking)) <= {first.version, other.version}
        assert (
            f'figure="threshold",model="tiny",version="{other.version}"'
            in client.get("/metrics").text
        )


def test_sighup_reads_the_bundles_again_and_the_log_has_the_answer(tmp_path, png):
    folder = shutil.copytree(OTHER, tmp_path / "live")
    with serve_command(tmp_path, CAVE_MODEL=f"{TINY}, {folder}") as client:
        (folder / "names.toml").write_text('version = 1\n"spoon/0" = "bowl"\n')
        client.process.send_signal(signal.SIGHUP)
        wait_for(lambda: "bowl" in client.get("/concepts/spoon?model=live").text)
        answer = client.post("/classify?model=live", content=png).json()
        line = wait_for(lambda: [e for e in client.logs() if e.get("path") == "/classify"])[0]
        assert (line["label"], line["version"]) == (answer["label"], answer["model"]["version"])


def test_the_page_has_a_picker_only_for_several_models(visit, client, tiny, other, png):
    alone = visit(client)
    expect(alone.locator("#known")).to_contain_text("spoon")
    expect(alone.locator("#picker")).to_be_hidden()
    with serving([tiny, other]) as both:
        page = visit(both)
        page.select_option("#picker select", other.version)
        page.wait_for_url(f"**/?model={other.version}")
        expect(page.locator("#picker select")).to_have_value(other.version)
        upload(page, png)
        settle(page)
        assert metric(both, f'cave_confidence_count{{model="tiny",version="{other.version}"}}')
        assert not metric(both, f'cave_confidence_count{{model="tiny",version="{tiny.version}"}}')


def test_answers_are_counted_by_label_but_what_ifs_are_not(other, png):
    answer, own = other.classify(png), f'model="tiny",version="{other.version}"'
    with serving(other) as client:
        for query in "", "", "threshold=9", "hide=0,0,20,20":
            client.post(f"/classify?{query}", content=png)
        assert metric(client, f'cave_answers_total{{label="{answer.label or "none"}",{own}}}') == 2
        total = metric(client, f"cave_recognition_sum{{{own}}}")
        assert total == pytest.approx(2 * answer.recognition.score)


@pytest.mark.parametrize("part", ["features", "logits", "maps"])
def test_a_wrong_answer_to_the_known_input_is_found(proved, part):
    assert max(cave.load(proved).self_check()) < 1e-3
    wrong = changed(proved, KNOWN, lambda known: {part: np.flip(known[part], 0) + 0.03})
    with pytest.raises(cave.DeviceError, match=f"its {part} are off"):
        cave.load(wrong).self_check()


def test_maps_that_an_earlier_release_traced_are_not_held_against_a_device(proved):
    changed(proved, KNOWN, lambda known: {"maps": known["maps"] + 1, "rules": known["rules"] - 1})
    assert max(cave.load(proved).self_check()) < 1e-3
    changed(proved, KNOWN, lambda known: {"logits": known["logits"] + 0.1})
    with pytest.raises(cave.DeviceError, match="its logits are off"):
        cave.load(proved).self_check()


def test_doctor_passes_a_right_answer_and_the_service_stops_at_a_wrong_one(proved):
    said = command("cave", "doctor", "--model", proved).stdout
    assert all(
        word in said for word in ("Card", "CPUExecutionProvider", "right, by the bundle", "ms")
    )
    changed(proved, KNOWN, lambda known: {"logits": known["logits"] + 0.1})
    result = command("cave", "serve", "--model", proved, "--port", "0")
    assert_one_line_error(result, "wrong answer")
    assert "Ready" not in result.stdout


@pytest.mark.parametrize(
    ("lasting", "error"),
    [
        (False, "CUDA failure 700: an illegal memory access was encountered"),
        (True, "CUDA failure 700: an illegal memory access was encountered"),
        (True, "CUDNN_FE failure 8: HEURISTIC_QUERY_FAILED"),
    ],
)
def test_after_a_cuda_error_the_device_is_checked_again(proved, png, monkeypatch, lasting, error):
    model, failures = cave.load(proved), [1] * (9 if lasting else 1)
    session = model.engine.extractor.session.sessions[0]._session
    run = session.run_with_iobinding

    def failing(binding):
        if failures and failures.pop():
            raise RuntimeError(error)
        run(binding)

    monkeypatch.setattr(session, "run_with_iobinding", failing)
    with serving(model) as client:
        stopped = threading.Event()
        client.app.state.service.on_failure = stopped.set
        assert_problem(client.post("/classify", content=png), 503, "GPU failed")
        probes = {client.get(route).status_code for route in ("/healthz", "/readyz")}
        assert (probes, stopped.is_set()) == ({503 if lasting else 200}, lasting)


@pytest.mark.parametrize(
    ("capability", "driver", "error", "cause"),
    [
        ((7, 0), 13000, "no kernel image is available", "no code for the"),
        ((10, 0), 13000, "no kernel image is available", "no code for the"),
        ((8, 9), 12040, "CUDA failure 35", "R580"),
        ((8, 6), 13000, "CUDA failure 2: out of memory", "memory is full"),
        ((9, 0), 13010, "libcudnn.so.9: cannot open shared object file", "gpu extra"),
    ],
)
def test_a_card_that_fails_is_told_its_real_cause(capability, driver, error, cause):
    assert cause in gpu.diagnose(gpu.Card("card", capability, 16_000, driver), RuntimeError(error))


@pytest.mark.filterwarnings("ignore")
def test_missing_cuda_libraries_print_nothing_on_standard_output(monkeypatch, capfd):
    monkeypatch.setattr(sessions, "_has_gpu", lambda: True)
    cave.load(TINY, "auto")
    assert capfd.readouterr().out == ""


def test_on_cuda_every_pass_has_as_many_concepts(tiny, monkeypatch):
    before = tiny.explain(blobs(0), concepts=2)
    rules, shapes = tiny.engine.tracer._rules, []
    run = rules._routing.sessions[0].run

    def watched(inputs, *rest):
        shapes.extend(len(v) for v in inputs.values() if isinstance(v, np.ndarray))
        return run(inputs, *rest)

    monkeypatch.setattr(rules, "_fixed", True)
    monkeypatch.setattr(rules._routing.sessions[0], "run", watched)
    after = tiny.explain(blobs(0), concepts=2)
    assert shapes == [5]
    assert np.allclose(after.concepts[1].heatmap, before.concepts[1].heatmap, atol=1e-9)


def test_at_the_shutdown_limit_a_request_gets_503_and_the_process_ends(tmp_path, png):
    (script := tmp_path / "stuck.py").write_text(
        "import time, cave, cave_service.cli as cli\n"
        "cave.Model.explain = lambda *_, **__: time.sleep(600)\ncli.main()\n"
    )
    settings = {"CAVE_SHUTDOWN_SECONDS": "1", "CAVE_MODEL": str(TINY)}
    with (
        serve_command(tmp_path, program=[sys.executable, script], **settings) as client,
        ThreadPoolExecutor(1) as pool,
    ):
        stuck = pool.submit(client.post, "/explain", content=png)
        wait_for(lambda: metric(client, 'cave_stage_seconds_count{lane="explain",stage="queue"}'))
        time.sleep(0.1)
        client.process.terminate()
        assert_problem(stuck.result(), 503, "stopped before")
        assert client.process.wait(15) == 0


def test_a_bundle_that_was_replaced_while_it_loaded_is_reloaded_under_both_names(
    other, tmp_path, png
):
    folder = copy_tiny(tmp_path / "current")
    stale = cave.load(folder)
    renamed = copy.copy(other.bundle)
    renamed.manifest = renamed.manifest.model_copy(update={"name": "mended"})
    rewrite(renamed, folder, {}, force=True)
    with serving(stale, watch_seconds=0.05) as client:
        wait_for(lambda: version(client, png) == other.version)
        assert (
            version(client, png, model="tiny")
            == version(client, png, model="mended")
            == other.version
        )
        assert client.get("/v2/models/tiny/ready").status_code == 200


def test_only_the_listed_models_are_served(model, png):
    with serving(model) as client:
        for wanted in "pascal12-base", "pascal12-mesh", "367d1735ce1a057d":
            reply = client.post("/classify", params={"model": wanted}, content=png)
            assert_problem(reply, 409, f"ask for one of pascal12, {model.version},")
