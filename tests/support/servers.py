"""Real servers on loopback, for as long as a test needs them."""

import contextlib
import json
import os
import re
import socket
import socketserver
import subprocess
import sys
import threading
import time
from pathlib import Path

import httpx2
import redis
import uvicorn

from cave_service.app import create_app
from cave_service.settings import Settings
from tests.support import forked

BIN = Path(sys.executable).parent


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with contextlib.suppress(httpx2.TransportError, redis.RedisError):
            if result := condition():
                return result
        time.sleep(0.03)
    raise TimeoutError(f"still false after {seconds} s")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def client_for(port):
    return httpx2.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60)


def metric(client, name):
    lines = client.get("/metrics").text.splitlines()
    return next((float(line.rpartition(" ")[2]) for line in lines if line.startswith(name)), 0)


class RedisServer:
    def __init__(self, folder):
        self.port, self.folder = free_port(), folder
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis.from_url(self.url, socket_timeout=2)
        self.start()

    def start(self, *options):
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        command += options
        self.process = subprocess.Popen(command, cwd=self.folder, stdout=subprocess.DEVNULL)
        wait_for(self.client.ping)

    def stop(self):
        self.process.kill()
        self.process.wait()


@contextlib.contextmanager
def delayed(port, seconds):
    """Another port for the server on `port`, through which each round trip takes `seconds`."""

    def relay(source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(2**20):
                time.sleep(seconds / 2)
                sink.sendall(data)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", port)) as far:
                threading.Thread(target=relay, args=(far, self.request), daemon=True).start()
                relay(self.request, far)

    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with server:
        yield server.server_address[1]
        server.shutdown()


@contextlib.contextmanager
def serving(model, ready=True, **settings):
    """The application under uvicorn in a thread, so that a test can reach into it."""
    app, port = create_app(Settings(**settings), model), free_port()
    server = uvicorn.Server(
        uvicorn.Config(app, port=port, log_config=None, timeout_graceful_shutdown=2)
    )
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        with client_for(port) as client:
            wait_for(lambda: client.get("/readyz" if ready else "/healthz").status_code == 200)
            client.app = app
            yield client
    finally:
        server.should_exit = True
        thread.join()


@contextlib.contextmanager
def serve_command(folder, *arguments, program=(BIN / "cave",), **variables):
    """`cave serve` as its own process. `client.logs()` reads its JSON lines."""
    port, log = free_port(), folder / "log"
    with log.open("w") as file:
        command = [*program, "serve", "--port", str(port), *arguments]
        process = subprocess.Popen(command, stdout=file, env=os.environ | variables)
    try:
        with client_for(port) as client:
            wait_for(lambda: client.get("/readyz").status_code == 200)
            client.process = process
            client.logs = lambda: [json.loads(line) for line in log.read_text().splitlines()]
            yield client
    finally:
        process.kill()
        process.wait()


def command(name, *arguments, cwd=None, **variables):
    if name == "cave-train" and not variables:  # a library may read its variables on import
        return forked.cave_train([*map(str, arguments)], cwd, timeout=600)
    return subprocess.run(
        [BIN / name, *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=cwd,
        env=os.environ | variables,
        timeout=600,
    )


def assert_one_line_error(result, *words):
    assert result.returncode != 0
    (line,) = result.stderr.splitlines()
    assert all(word in line for word in ("error:", *words)), line


def assert_problem(reply, status, *words):
    assert reply.status_code == status, reply.text
    kind = "json" if reply.url.path.startswith(("/v1/", "/v2")) else "problem+json"
    assert reply.headers["content-type"] == f"application/{kind}"
    body = reply.json()
    assert body["status"] == status and body["title"] and body["code"]
    assert all(word in body["detail"] for word in words), body["detail"]
    assert len(reply.content) < 4096


@contextlib.contextmanager
def studio(model, data, work):
    """It ends as `kill -9` would end it."""
    words = "studio", model, data, "--port", "0", "--work", work
    with forked.started(*words) as (process, _, errors):
        wait_for(lambda: "Ctrl+C" in errors.read_text() or not process.is_alive(), 180)
        found = re.search(r"http://\S+/", errors.read_text())
        assert found, errors.read_text()
        yield found[0]
