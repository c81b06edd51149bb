"""The same application on Ray Serve:

serve run cave_service.ray_app:build replicas=4 gpus=1
"""

from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel, ConfigDict, Field
from ray import serve

from cave.extractor.runtime import GPU_BATCH
from cave_service.app import create_app
from cave_service.logs import configure_logs
from cave_service.settings import Settings, read_settings


class Scale(BaseModel):
    """How many replicas run, and the `cpus` and `gpus`, whole or not, that each reserves."""

    model_config = ConfigDict(extra="forbid")

    replicas: int = Field(2, ge=1)
    cpus: float = Field(1, ge=0)
    gpus: float = Field(0, ge=0)


class Replica:
    def __init__(self, settings: Settings) -> None:
        configure_logs(settings.log_level)
        self._app = create_app(settings, settings.load_models())

    def check_health(self) -> None:
        """Raise the service's failure, if it has one, so that Ray replaces this replica."""
        if failure := self._app.state.service.failure:
            raise failure

    def __serve_build_asgi_app__(self) -> FastAPI:
        return self._app


def build(scale: Scale) -> Any:
    """Build the deployment. Settings are read once, here, so no node runs without the API keys."""
    settings = read_settings()
    # Ray lets a replica use cores and GPUs that it did not reserve.
    shared: dict[str, object] = {"threads": settings.threads or max(1, round(scale.cpus))}
    shared["host"] = "0.0.0.0"  # Ray chooses where to listen, so it may be anywhere.
    device = {"device": "cuda" if scale.gpus else "cpu"} if settings.device == "auto" else {}
    classifiers = settings.classify_workers or 2 * (settings.batch or GPU_BATCH)
    places = 11 * settings.queue_length + 2 * classifiers + (settings.explain_workers or GPU_BATCH)
    deployment = serve.deployment(
        serve.ingress()(Replica),
        name="cave",
        num_replicas=scale.replicas,
        ray_actor_options={"num_cpus": scale.cpus, "num_gpus": scale.gpus},
        # Ray would admit 5 and queue the rest without limit. Our lanes must do the refusing.
        max_ongoing_requests=10 * places + 100,
        graceful_shutdown_timeout_s=settings.shutdown_seconds,
        logging_config={"enable_access_log": False},
    )
    return deployment.bind(settings.model_copy(update=shared | device))
