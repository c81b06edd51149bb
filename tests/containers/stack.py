"""The real images, and the Compose stack. `make test-containers` builds them, and runs this."""

import json
import os
import shlex
import shutil
import subprocess

import pytest

import cave
from tests.support.photos import FIXTURES, ROOT, TINY, encode, motorbike
from tests.support.servers import client_for, free_port, wait_for

ENGINE, PHOTO = os.environ["CAVE_TEST_ENGINE"], encode(motorbike(), "JPEG")
MESH = "/concepts/car/mesh?azimuth=33&size=128"
# Any call to a host by its name starts with a UDP datagram, or fails for want of a route.
QUIET = """
import http.client, subprocess, sys, time
service = subprocess.Popen(["cave", "serve"], stdout=subprocess.PIPE)
next(line for line in service.stdout if b"Ready" in line)
asking = http.client.HTTPConnection("127.0.0.1", 8000)
asking.request("POST", "/explain", sys.stdin.buffer.read())
assert asking.getresponse().status == 200
time.sleep(3)
service.terminate(), service.wait()
print(open("/proc/net/snmp").read())
"""


def run(*words, check=True, **options):
    done = subprocess.run(words, cwd=ROOT, capture_output=True, timeout=300, **options)
    assert not (check and done.returncode), done.stderr.decode()[-2000:]
    return done


def in_image(image, *words, program="cave", **options):
    alone = (
        "--rm",
        "--interactive",
        "--network",
        "none",
        "--no-healthcheck",
        "--entrypoint",
        program,
    )
    return run(ENGINE, "run", *alone, f"cave:{image}", *words, **options)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("store")).chmod(0o755)
    shutil.copytree(TINY, folder / "mine")
    return folder


@pytest.fixture(scope="module")
def stack(store):
    port, more = free_port(), store / "more.json"
    own = {"pull_policy": "never", "volumes": [f"{store}:/model_store:ro"]}
    more.write_text(json.dumps({"services": {"cave": own}}))
    variables = os.environ | {"CAVE_PUBLISH": f"127.0.0.1:{port}", "CAVE_MODEL": "pascal12,mine"}
    files = "--env-file", os.devnull, "-f", "docker-compose.cpu.yml", "-f", more

    def compose(*words):
        command = shlex.split(os.environ["CAVE_TEST_COMPOSE"])
        return run(*command, "-p", "cave-test", *files, *words, env=variables).stdout.decode()

    try:
        compose("up", "--no-build", "--wait", "--wait-timeout", "200")
        with client_for(port) as client:
            yield compose, client
    finally:
        print(compose("logs", "--tail", "30"))
        compose("down")


def test_the_three_main_requests_and_the_health_checks(stack):
    compose, client = stack
    assert compose("ps", "--format", "{{.Service}}").split() == ["cave", "redis"]
    for name in compose("ps", "--quiet").split():
        assert (
            run(ENGINE, "inspect", "--format", "{{.State.Health.Status}}", name).stdout.strip()
            == b"healthy"
        )
    assert client.post("/classify", content=PHOTO).json()["label"] == "motorbike"
    assert client.post("/explain", content=PHOTO).json()["conservation"]["error"] < 1e-3
    before = int(compose("exec", "-T", "redis", "redis-cli", "dbsize"))
    assert [client.get(MESH).headers["x-cache"] for _ in range(2)] == ["miss", "hit"]
    assert int(compose("exec", "-T", "redis", "redis-cli", "dbsize")) > before > 200


def test_a_mounted_model_is_served_and_read_again_on_sighup(stack, store):
    compose, client = stack

    def version():
        return client.get("/model?model=mine").json()["version"]

    assert version() == cave.load(TINY).version
    shutil.rmtree(store / "mine")
    new = cave.load(shutil.copytree(FIXTURES / "format-2/tiny", store / "mine")).version
    compose("kill", "-s", "HUP", "cave")
    wait_for(lambda: version() == new)


def test_it_serves_while_redis_is_down_and_fills_it_again(stack):
    compose, client = stack
    usual = client.get("/readyz").json()["cache"]
    compose("stop", "redis")
    wait_for(lambda: client.get("/readyz").json()["cache"] == "degraded")
    assert client.get(MESH).status_code == 200
    compose("start", "redis")
    wait_for(lambda: client.get("/readyz").json()["cache"] == usual != "degraded")
    assert int(compose("exec", "-T", "redis", "redis-cli", "dbsize")) > 200


def test_it_stops_cleanly(stack):
    compose, _ = stack
    name = compose("ps", "--quiet", "cave").strip()
    compose("stop", "cave")
    assert run(ENGINE, "inspect", "--format", "{{.State.ExitCode}}", name).stdout.strip() == b"0"
    assert "Stopped" in compose("logs", "--tail", "3", "cave")


def test_nothing_calls_out():
    lines = in_image("cpu", "-c", QUIET, program="python", input=PHOTO).stdout.decode().splitlines()
    pairs = zip(lines[::2], lines[1::2], strict=False)
    counts = {
        f"{a.split()[0]}{k}": v for a, b in pairs for k, v in zip(a.split(), b.split(), strict=True)
    }
    assert [counts[k] for k in ("Udp:OutDatagrams", "Ip:OutNoRoutes", "Tcp:ActiveOpens")] == [
        "0",
        "0",
        "1",
    ]


def test_the_cpu_image_holds_under_550_mb_of_ours():
    assert int(in_image("cpu", "-sm", "/opt/cave", program="du").stdout.split()[0]) < 550


def test_the_gpu_image_has_its_libraries_and_stops_without_a_card():
    loaded = (
        "from cave.graph import gpu; gpu.load_libraries(); print(open('/proc/self/maps').read())"
    )
    maps = in_image("gpu", "-c", loaded, program="python").stdout.decode()
    assert all(
        f"lib{name}.so" in maps for name in ("cudart", "cublas", "cublasLt", "cudnn", "curand")
    )
    done = in_image("gpu", "serve", "--device", "cuda", check=False)
    assert done.returncode == 1 and b"--device cpu" in done.stderr.splitlines()[-1]
