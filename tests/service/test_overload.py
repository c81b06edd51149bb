import base64
import contextlib
import http.client
import signal
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import pytest

from cave.errors import OutOfMemoryError
from cave_service.cache.renders import Renders
from tests.support.photos import TINY, blobs, encode
from tests.support.servers import assert_problem, metric, serve_command, serving, wait_for

DEPTH = 'cave_queue_depth{lane="explain"}'


class Gate:
    """Holds every explanation until it is opened."""

    def __init__(self, explain):
        self.explain, self.open, self.entered = explain, threading.Event(), 0

    def __call__(self, *arguments, **options):
        self.entered += 1
        assert self.open.wait(30)
        return self.explain(*arguments, **options)


@pytest.fixture
def gate(tiny, monkeypatch):
    gate = Gate(tiny.explain)
    monkeypatch.setattr(tiny, "explain", gate)
    yield gate
    gate.open.set()


@pytest.fixture
def pool():
    with ThreadPoolExecutor(16) as pool:
        yield pool


def begin(client, body, length=None, route="/explain"):
    """Send a request, or the start of one, and leave the answer unread."""
    connection = http.client.HTTPConnection("127.0.0.1", client.base_url.port, timeout=30)
    connection.request("POST", route, body, {"Content-Length": str(length or len(body))})
    return connection


def test_a_full_queue_refuses_and_starves_nothing_else(tiny, gate, pool, png):
    with serving(tiny, queue_length=2) as client:
        waiting = [pool.submit(client.post, "/explain", content=png) for _ in range(3)]
        wait_for(lambda: metric(client, DEPTH) == 2)
        assert_problem(refused := client.post("/explain", content=png), 503, "queue is full")
        assert int(refused.headers["retry-after"]) >= 1
        assert client.post("/classify", content=png).status_code == 200
        for route in ("/healthz", "/readyz", "/concepts/spoon/mesh?size=64"):
            assert client.get(route).status_code == 200
        gate.open.set()
        assert [future.result().status_code for future in waiting] == [200] * 3
        assert metric(client, 'cave_refusals_total{code="queue_full"}') == 1


def test_the_wait_is_limited_and_no_slot_leaks(tiny, gate, pool, png):
    with serving(tiny, queue_seconds=0.2) as client:
        running = pool.submit(client.post, "/explain", content=png)
        wait_for(lambda: gate.entered)
        assert_problem(client.post("/explain", content=png), 503, "0.2 s")
        gate.open.set()
        assert (
            running.result().status_code == client.post("/explain", content=png).status_code == 200
        )
        assert gate.entered == 2


def test_work_for_a_client_that_has_gone_is_dropped(tiny, gate, png):
    with serving(tiny) as client:
        quitters = [begin(client, png) for _ in range(6)]
        wait_for(lambda: metric(client, DEPTH) == 5)
        for connection in quitters:
            connection.close()
        wait_for(lambda: metric(client, DEPTH) == 0)
        gate.open.set()
        assert client.post("/explain", content=png).status_code == 200 and gate.entered == 2


def test_stalled_uploads_hold_no_worker_and_time_out(tiny, png):
    with serving(tiny, queue_length=0, upload_seconds=1) as client:
        stalled = [begin(client, png[:50], len(png)) for _ in range(50)]
        assert client.post("/explain", content=png).status_code == 200
        assert {connection.getresponse().status for connection in stalled} == {408}


def test_an_oversized_body_is_refused_before_it_is_sent(client):
    assert begin(client, b"x", 41_000_000).getresponse().status == 413


def test_large_uploads_share_a_budget_that_small_ones_skip(tiny, png):
    large = png + bytes(1_500_000)
    with serving(tiny, upload_memory=1_200_000) as client:
        budget = client.app.state.service.uploads
        with contextlib.closing(begin(client, large, len(large) + 1)):
            wait_for(lambda: budget.held >= 1_000_000)
            assert_problem(client.post("/classify", content=large), 503, "large uploads")
            assert client.post("/classify", content=png).status_code == 200
        wait_for(lambda: budget.held == 0)
        assert client.post("/classify", content=large + large).status_code == 200


def test_concurrent_answers_equal_serial_ones(tiny, pool):
    jobs = [
        (route, encode(blobs(seed))) for seed in range(8) for route in ("/classify", "/explain")
    ]
    with serving(tiny, classify_workers=3, explain_workers=3) as client:
        serial = [client.post(route, content=photo).json() for route, photo in jobs]
        assert (
            list(pool.map(lambda job: client.post(job[0], content=job[1]).json(), jobs)) == serial
        )


@pytest.mark.parametrize(
    ("error", "status"),
    [(OutOfMemoryError("no memory"), 503), (ZeroDivisionError("a secret"), 500)],
)
def test_a_failure_in_the_model_fails_one_request(client, tiny, png, monkeypatch, error, status):
    def fail(*arguments):
        raise error

    with monkeypatch.context() as patch:
        patch.setattr(tiny.engine.tracer, "trace", fail)
        assert_problem(reply := client.post("/explain", content=png), status)
    assert "secret" not in reply.text and client.post("/explain", content=png).status_code == 200


def test_probes_answer_and_requests_wait_while_the_model_loads(tiny, pool, png):
    loading = Future()
    with serving(loading, ready=False) as client:
        assert_problem(client.get("/readyz"), 503, "loading")
        early = pool.submit(client.post, "/classify", content=png)
        loading.set_result(tiny)
        assert early.result().status_code == client.get("/readyz").status_code == 200


def test_sigterm_finishes_the_requests_in_flight(tmp_path):
    photo = encode(blobs(0, (1000, 900)), "JPEG")
    with serve_command(tmp_path, "--model", TINY) as client:
        connections = [begin(client, photo) for _ in range(12)]
        wait_for(lambda: metric(client, DEPTH) >= 3)
        time.sleep(0.1)
        client.process.send_signal(signal.SIGTERM)
        replies = [connection.getresponse() for connection in connections]
        assert [(reply.status, reply.read()[:1]) for reply in replies] == [(200, b"{")] * 12
        assert client.process.wait(20) == 0


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="memory is read from /proc")
@pytest.mark.slow
def test_memory_is_flat_over_500_explanations(tmp_path):
    photos = [encode(blobs(seed, (200 + 9 * seed, 150)), "JPEG") for seed in range(10)]
    with serve_command(tmp_path, "--model", TINY) as client:
        sizes = []
        for call in range(500):
            assert client.post("/explain", content=photos[call % 10]).status_code == 200
            if call in (99, 499):
                sizes.append(metric(client, "process_resident_memory_bytes"))
    assert sizes[1] - sizes[0] < 10e6  # one explanation's maps alone are 0.5 MB


@pytest.mark.parametrize(
    "route",
    [
        "/classify?objects=true",
        "/classify?verify=true",
        "/classify?hide=0,0,50,50",
        "/batch?hide=0,0,50,50",
        "/explain?exact=true",
    ],
)
def test_no_plain_request_waits_behind_a_costly_one(tiny, monkeypatch, pool, png, route):
    gate = Gate(real := tiny._classify)
    monkeypatch.setattr(
        tiny, "_classify", lambda photo, *a, **k: (real if photo == png else gate)(photo, *a, **k)
    )
    files = [("file", encode(blobs(1)))] * (32 if "batch" in route else 1)
    with serving(tiny, queue_seconds=30) as client:
        held = [pool.submit(client.post, route, files=files) for _ in range(2)]
        wait_for(lambda: gate.entered)
        for plain in "/classify", "/explain":
            assert client.post(plain, content=png, timeout=10).status_code == 200
        gate.open.set()
        assert [each.result().status_code for each in held] == [200, 200]


def test_a_batch_counts_as_its_photos_and_lets_others_in_between(tiny, monkeypatch, pool, png):
    gate, order = Gate(tiny.classify), []
    monkeypatch.setattr(
        tiny, "classify", lambda *a, **k: order.append(k["concepts"]) or gate(*a, **k)
    )
    depth = 'cave_queue_depth{lane="heavy"}'
    with serving(tiny, queue_length=2) as client:
        many = pool.submit(client.post, "/batch", files=[("file", png)] * 4)
        wait_for(lambda: metric(client, depth) == 3)
        single = pool.submit(client.post, "/classify?concepts=1&hide=0,0,20,20", content=png)
        wait_for(lambda: metric(client, depth) == 5)
        assert_problem(client.post("/batch", files=[("file", png)] * 4), 503, "queue is full")
        assert_problem(client.post("/classify?objects=true", content=png), 503, "queue is full")
        gate.open.set()
        assert many.result().status_code == single.result().status_code == 200
        assert order == [None, 1, None, None, None] and metric(client, depth) == 0


def test_a_large_photo_holds_no_worker_of_the_small_ones(tiny, monkeypatch, pool, png):
    for module in "cave.model", "cave_service.web.work":
        monkeypatch.setattr(f"{module}.LARGE", 100 * 100)
    with serving(tiny, queue_seconds=2) as client:
        with tiny._large:
            large = pool.submit(client.post, "/classify", content=encode(blobs(0, (200, 200))))
            wait_for(lambda: metric(client, 'cave_stage_seconds_count{lane="large",stage="queue"}'))
            assert client.post("/classify", content=png).status_code == 200
        assert large.result().status_code == 200


def test_unread_answers_have_a_budget_and_a_time_limit(tiny, png):
    photo, route = encode(blobs(0, (1024, 1024)), "JPEG"), "/explain?heatmap=npy&concepts=4"
    with serving(tiny, answer_memory=1_000_000, answer_seconds=4) as client:
        reply = begin(client, photo, route=route).getresponse()
        assert_problem(client.post(route, content=photo), 503, "waiting to be read")
        assert client.post("/explain", content=png).status_code == 200
        assert wait_for(lambda: client.post(route, content=photo).json().get("concepts"))
        with pytest.raises(http.client.IncompleteRead):
            reply.read()


@pytest.mark.parametrize(
    "option", [{"target": "ß" * 30_000}, {"box": [["1" * 30_000]]}, {"x" * 30_000: 1}]
)
def test_a_long_option_is_refused_before_it_is_read(client, png, option):
    body = {"image": base64.b64encode(png).decode(), **option}
    assert_problem(client.post("/classify", json=body), 422, "25,000 letters")


def test_a_mesh_loses_its_place_when_all_who_wanted_it_have_gone(tiny, monkeypatch, pool):
    gate, depth = Gate(Renders._render), 'cave_queue_depth{lane="mesh"}'
    monkeypatch.setattr(Renders, "_render", lambda *arguments: gate(*arguments))
    route = "/concepts/spoon/mesh?size=64&azimuth={}".format
    with serving(tiny) as client:
        quitters = [http.client.HTTPConnection("127.0.0.1", client.base_url.port) for _ in range(4)]
        for azimuth, connection in enumerate(quitters):
            connection.request("GET", route(azimuth))
        wait_for(lambda: metric(client, depth) == 3)
        staying = pool.submit(client.get, route(3))
        wait_for(lambda: 2 in client.app.state.service.loaded.renders._waiting.values())
        for connection in quitters:
            connection.close()
        wait_for(lambda: metric(client, depth) == 1)
        gate.open.set()
        assert staying.result().status_code == 200 and gate.entered == 2
