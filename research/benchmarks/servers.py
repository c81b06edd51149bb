"""Start a server on loopback, and time requests to it, alone or under load."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx2
import numpy as np

from benchmarks.subjects import Subject

CLIENTS, BATCH = 4, 8


@dataclass(frozen=True)
class Load:
    per_second: float
    p95: float
    size: int  # bytes in an answer
    refused: int


@dataclass(frozen=True)
class Server:
    client: httpx2.Client
    pid: int
    start_up: float  # seconds until it was ready

    def ask(self, route: str, photo: bytes | None) -> httpx2.Response:
        if photo is None:
            return self.client.get(route)
        return self.client.post(
            route, files=[("file", photo)] * (BATCH if route == "/batch" else 1)
        )

    def time(self, route: str, photo: bytes | None) -> float:
        start = time.perf_counter()
        self.ask(route, photo).raise_for_status()
        return time.perf_counter() - start

    def load(self, route: str, photo: bytes | None, seconds: float) -> Load:
        """Each client sends its next request as soon as the last is answered."""
        size, start = len(self.ask(route, photo).content), time.perf_counter()

        def keep_asking(_: int) -> list[tuple[float, bool]]:
            calls = []
            while (sent := time.perf_counter()) < start + seconds:
                answered = self.ask(route, photo).is_success
                calls.append((time.perf_counter() - sent, answered))
            return calls

        with ThreadPoolExecutor(CLIENTS) as pool:
            calls = [call for each in pool.map(keep_asking, range(CLIENTS)) for call in each]
        times = [taken for taken, answered in calls if answered]
        rate = len(times) * (BATCH if route == "/batch" else 1) / (time.perf_counter() - start)
        return Load(rate, float(np.percentile(times, 95)), size, len(calls) - len(times))


@contextmanager
def serving(
    subject: Subject, plain: bool = False, program: Sequence[str] = (), **variables: str
) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    folder, device = str(subject.bundle), subject.device
    command = [sys.executable, "-m", "benchmarks.plain_server", folder, device, port]
    if not plain:
        cave = program or [str(Path(sys.executable).with_name("cave"))]
        command = [*cave, "serve", "--model", folder, "--device", device, "--port", port]
    defaults = {name: value for name, value in os.environ.items() if not name.startswith("CAVE_")}
    defaults |= {"CAVE_PRECISION": subject.precision, **variables}
    client = httpx2.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=600)
    start = time.perf_counter()
    with client, subprocess.Popen(command, stdout=subprocess.DEVNULL, env=defaults) as process:
        try:
            while not _is_ready(client):
                if process.poll() is not None:
                    raise RuntimeError(f"{command[0]} stopped before it was ready")
                time.sleep(0.05)
            yield Server(client, process.pid, time.perf_counter() - start)
        finally:
            process.terminate()


def _is_ready(client: httpx2.Client) -> bool:
    with suppress(httpx2.TransportError):
        return client.get("/readyz").is_success
    return False
