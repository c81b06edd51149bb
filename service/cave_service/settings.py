"""The service's settings. Each is a `CAVE_*` variable; `make docs` lists them."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict
from redis.asyncio import ConnectionPool

from cave import Limits, Model, OptionError, load
from cave.bundle.store import locate
from cave.extractor.network import Precision
from cave.graph.sessions import Device


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="CAVE_", env_ignore_empty=True, frozen=True, allow_inf_nan=False
    )

    host: str = "127.0.0.1"
    """The address to listen on."""
    port: int = Field(8000, ge=0, le=65535)
    """The port."""
    model: str | None = None
    """A bundle's folder or a name in the model store, or several with commas. It is `pascal12` if
    unset."""
    watch_seconds: float = Field(0, ge=0)
    """How often to look for a replaced bundle. With `0` it looks only on SIGHUP."""
    device: Device = "auto"
    """`cpu`, `cuda` or `auto`. If a GPU is there but does not work, `cuda` stops, and `auto` warns
    and uses the CPU."""
    precision: Precision = "fp32"
    """`int8` is for a CPU and `fp16` for a GPU. They need DINOv2, and change answers a little."""
    threads: int = Field(0, ge=0)
    """CPU threads for one photo; `0` is one for each core. Set it under a container's CPU limit."""
    batch: int = Field(0, ge=0, le=64)
    """The most requests that share a pass through the network. `0` means 8 on a GPU, and 1 on a
    CPU."""

    max_bytes: int = Field(Limits.max_bytes, gt=0)
    """The largest image file, after base64, and the most for all the photos of one request."""
    max_jpeg_megapixels: float = Field(Limits.max_jpeg_megapixels, gt=0)
    """The largest JPEG. It decodes at reduced size."""
    max_megapixels: float = Field(Limits.max_megapixels, gt=0)
    """The largest image in any other format."""
    max_tiles: int = Field(Limits.max_tiles, ge=1)
    """The most tiles in which a model with a normal class reads one photo. Each takes a pass."""
    max_photos: int = Field(32, ge=1, le=200)
    """The most photos in one request, up to 200."""
    upload_memory: int = Field(256_000_000, gt=0)
    """Bytes that all request bodies may hold together, not counting the first 500 kB of each."""
    upload_seconds: float = Field(120, gt=0)
    """The time that a body may take to arrive."""
    answer_memory: int = Field(128_000_000, gt=0)
    """Bytes that all answers of over 1 MB may hold while they are read. One always fits."""
    answer_seconds: float = Field(120, gt=0)
    """The time that a client has to read such an answer."""

    classify_workers: int | None = Field(None, ge=1)
    """Classifications that run at once: if unset, 1, or twice a larger batch."""
    explain_workers: int | None = Field(None, ge=1)
    """Explanations that run at once: if unset, 1 on a CPU, and on a GPU one a core, up to a
    batch."""
    queue_length: int = Field(32, ge=0)
    """Requests that may wait, in each lane. The lanes for heavy requests and large photos hold four
    times as many forward passes."""
    queue_seconds: float = Field(20, gt=0)
    """The longest wait for a worker, or for the model to load."""
    shutdown_seconds: int = Field(40, ge=1)
    """The time that requests get to finish after SIGTERM."""

    redis_url: SecretStr | None = None
    """Such as `redis://redis:6379/0`, or `rediss://` for TLS. Without it, renders are kept in
    memory."""
    render_seconds: int = Field(3600, ge=1)
    """How long a view rendered on demand is kept."""
    cache_memory: int = Field(32_000_000, ge=0)
    """Bytes of such views kept in the process."""

    api_keys: Annotated[list[SecretStr], NoDecode] = []
    """Keys, separated by commas. All routes then need one, except the probes, the docs and the
    page."""
    public_examples: bool = False
    """Whether a service without keys shows patches of the training photos, and a mesh's sharp
    colours, to callers on other machines."""
    allowed_hosts: Annotated[list[str], NoDecode] = []
    """Names, separated by commas, by which a proxy may ask for a service that is on loopback and
    has no keys."""
    cors_origins: Annotated[list[str], NoDecode] = []
    """Origins whose pages may call the service, separated by commas, or `*`."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """`debug` also logs the probes and `/metrics`; `warning` logs no requests."""

    @property
    def limits(self) -> Limits:
        return Limits(self.max_bytes, self.max_jpeg_megapixels, self.max_megapixels, self.max_tiles)

    @property
    def models(self) -> list[str | None]:
        """The models to serve, the default one first. A folder may have a comma in its name."""
        if self.model is None or Path(self.model).expanduser().is_dir():
            return [self.model]
        return [*dict.fromkeys(filter(None, map(str.strip, self.model.split(","))))] or [self.model]

    def load_models(self) -> list[Model]:
        for name in self.models:  # a mistake in the last must not wait for the first to load
            locate(name)
        return [self.load_model(warm=True, name=name) for name in self.models]

    def load_model(self, warm: bool = False, name: str | None = None) -> Model:
        """Load a model. With `warm`, it is ready to explain too, and has passed its self-check."""
        model = load(
            name or self.models[0],
            self.device,
            limits=self.limits,
            threads=self.threads,
            batch=self.batch,
            precision=self.precision,
        )
        if warm:
            model.self_check()
        return model

    @field_validator("api_keys", "allowed_hosts", "cors_origins", mode="before")
    @classmethod
    def _split(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        # Separators alone must not be read as "no keys", which would leave the service open.
        if not (items := value.replace(",", " ").split()) or value.lstrip().startswith("["):
            raise ValueError("give a list separated by commas, or leave it unset")
        return items

    @field_validator("cors_origins")
    @classmethod
    def _bare_origins(cls, origins: list[str]) -> list[str]:
        if not all(origin == "*" or "://" in origin for origin in origins):
            raise ValueError("an origin looks like https://app.example.com, or is *")
        return [origin.rstrip("/").lower() for origin in origins]

    @field_validator("device", "precision", "log_level", mode="before")
    @classmethod
    def _any_case(cls, value: Any) -> Any:
        return value.strip().lower() if isinstance(value, str) else value

    @field_validator("redis_url")
    @classmethod
    def _usable_url(cls, url: SecretStr | None) -> SecretStr | None:
        try:
            if url:
                ConnectionPool.from_url(url.get_secret_value()).make_connection()  # type: ignore[no-untyped-call]
        except TypeError:
            raise ValueError(
                "it has an unknown option after the ?: for TLS use rediss://"
            ) from None
        except ValueError:  # its message could quote the password
            raise ValueError("it must look like redis://host:6379/0") from None
        return url


def read_settings(**overrides: Any) -> Settings:
    """Read the settings from the environment, with the `overrides` that are not None on top."""
    given = {name: value for name, value in overrides.items() if value is not None}
    try:
        return Settings(**given)
    except ValidationError as error:
        fault = error.errors()[0]
        name = str(fault["loc"][0])
        source = f"--{name}" if name in given else f"CAVE_{name.upper()}"
        raise OptionError(f"{source}: {fault['msg'].removeprefix('Value error, ')}") from None
