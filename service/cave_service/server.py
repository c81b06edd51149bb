"""Run the application under uvicorn."""

import asyncio
import os
import signal
import socket
import sys
import threading
from concurrent.futures import Future

import uvicorn

from cave import OptionError
from cave_service.app import create_app
from cave_service.logs import configure_logs, log
from cave_service.settings import Settings
from cave_service.state import Models, Service

LAST_SECONDS = 2


class _Server(uvicorn.Server):
    service: Service

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        if sys.platform != "win32":
            asyncio.get_running_loop().add_signal_handler(
                signal.SIGHUP, self.service.registry.reload
            )
        await super().startup(sockets)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await super().shutdown(sockets)
        # A worker's thread cannot be stopped, and Python would wait for it.
        timer = threading.Timer(LAST_SECONDS, os._exit, [int(bool(self.service.failure))])
        timer.daemon = True
        timer.start()


def serve(settings: Settings) -> None:
    """Listen at once, and load the models meanwhile. On a failure, stop and raise its error."""
    configure_logs(settings.log_level)
    listener = _listen(settings.host, settings.port)
    app = create_app(settings, _loading(settings))
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=settings.shutdown_seconds,
    )
    server = _Server(config)
    server.service = app.state.service
    server.service.on_failure = lambda: setattr(server, "should_exit", True)
    # uvicorn raises SIGTERM again once it has drained, which would turn a clean stop into 143.
    signal.signal(signal.SIGTERM, server.handle_exit)
    host = f"[{settings.host}]" if ":" in settings.host else settings.host
    url = f"http://{host}:{listener.getsockname()[1]}"
    log.info("Listening; loading the model", extra={"fields": {"url": url}})
    server.run([listener])
    if server.service.failure:
        raise server.service.failure


def _loading(settings: Settings) -> Future[Models]:
    models: Future[Models] = Future()
    models.set_running_or_notify_cancel()

    def load() -> None:
        try:
            models.set_result(settings.load_models())
        except Exception as error:
            models.set_exception(error)

    threading.Thread(target=load, name="cave-load", daemon=True).start()
    return models


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise OptionError(
            f"cannot listen on {host} port {port} ({error.strerror}): change --host or --port"
        ) from None
    # Connections inherit this. Without it, each answer's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
