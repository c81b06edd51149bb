"""A model that a service runs, with a loaded model's methods, answers and errors."""

import base64
import io
import time
from dataclasses import replace
from typing import Any
from urllib.parse import quote

import numpy as np
from PIL import Image

from cave import errors
from cave.answers import Classification
from cave.bundle.atlas import ClassAtlas, ConceptFacts, MeasuredOn
from cave.errors import OptionError, ServiceError, quoted
from cave.explanation import Explanation
from cave.geometry.mesh import Mesh
from cave.options import (
    Classifier,
    ClassifyOptions,
    ExplainOptions,
    parse_alarms,
    parse_hide,
    parse_rate,
    parse_threshold,
    taking,
)
from cave.photos.box import Box, parse_box, resolve_box
from cave.photos.decoding import Limits, Photo, PhotoSource
from cave.photos.framing import view_size
from cave.photos.hiding import Greyed
from cave.schema import adapter

_ERRORS = {
    kind.code: kind
    for kind in (
        errors.PhotoError,
        errors.UnsupportedFormatError,
        errors.PhotoTooLargeError,
        errors.PhotoTooSmallError,
        errors.OptionError,
        errors.NotFoundError,
        errors.DeviceError,
        errors.OutOfMemoryError,
    )
}


def connect(
    url: str,
    model: str | None = None,
    *,
    api_key: str | None = None,
    timeout: float = 120,
    patience: float = 60,
) -> "RemoteModel":
    """Connect to the default model of the service at `url`, or one by its name or version.

    A busy service is asked again when its `Retry-After` says, for up to `patience` seconds.
    """
    return RemoteModel(url, model, api_key, timeout, patience)


class RemoteModel(Classifier):
    """A service's model, which threads may share.

    Its attributes date from connecting, and each answer names the model that gave it.
    """

    at_once = 8

    def __init__(
        self, url: str, model: str | None, api_key: str | None, timeout: float, patience: float
    ) -> None:
        import httpx2  # slow to import, and a loaded model needs none

        if not str(url).lower().startswith(("http://", "https://")):
            raise OptionError(
                f"a service is at a URL like http://localhost:8000, not {quoted(url)}"
            )
        headers = {b"X-API-Key": api_key.strip().encode()} if api_key else {}
        try:
            self._http = httpx2.Client(base_url=url, headers=headers, timeout=timeout)
        except httpx2.InvalidURL as error:
            raise OptionError(f"{quoted(url)} is not a URL: {error}") from None
        self._unreachable, self._wanted, self._patience = httpx2.HTTPError, model or "", patience
        self._place = self._http.base_url.netloc.decode()  # the URL may hold a password
        try:
            facts = self._ask("model").json()
            self.name, self.version, self.classes = (
                facts[k] for k in ("name", "version", "classes")
            )
            self.concepts_per_class = facts["concepts"]
            self.most_listed = facts.get("most_listed", self.concepts_per_class)
            self.limits = Limits(
                **{k: v for k, v in facts["limits"].items() if k in vars(Limits())}
            )
        except (ValueError, KeyError, TypeError):
            raise ServiceError(f"{self._place} is not a CAVE service: check the URL") from None

    @taking(ClassifyOptions)
    def classify(self, photo: PhotoSource, options: ClassifyOptions) -> Classification:
        """Classify `photo` on the service, as `Model.classify` does."""
        fields, _ = self._answer("classify", photo, options)
        return adapter(Classification).validate_python(fields)

    @taking(ExplainOptions)
    def explain(self, photo: PhotoSource, options: ExplainOptions) -> Explanation:
        """Explain `photo` on the service, as `Model.explain` does."""
        fields, opened = self._answer("explain", photo, options, heatmap="npy")
        region = Box(*fields["region"])
        hidden = [Box(*box) for box in fields["hidden"]["boxes"]] if fields["hidden"] else []
        fields["view"] = Greyed(opened, hidden).crop(region, view_size(region.size))
        fields["box"] = None if options.box is None else resolve_box(options.box, opened.size)
        return adapter(Explanation).validate_python(fields)

    def preview(self, photo: PhotoSource) -> Image.Image:
        """Return the photo as the model sees it, as `Model.preview` does."""
        opened = Photo(photo, self.limits)
        return opened.crop(Box(0, 0, *opened.size), view_size(opened.size))

    def atlas(self, name: str) -> ClassAtlas:
        """Return a class's mesh and concepts. Their `relevance` is known only as it is painted."""
        path = f"concepts/{quote(self.classes[self.class_index(name)], safe='')}"
        facts, shape = self._ask(path).json(), self._ask(f"{path}/mesh", format="json").json()
        arrays = map(np.array, (shape["vertices"], shape["faces"], shape["parts"]["faces"]))
        vertices, faces, parts = arrays
        mesh = Mesh(vertices, faces, parts, tuple(shape["parts"]["names"]))
        relevance = np.array([concept["values"] for concept in shape["concepts"]]) * mesh.areas
        concepts = list(map(ConceptFacts.model_validate, facts["concepts"]))
        measured_on = MeasuredOn(**facts["measured_on"])
        picture = self._ask(f"{path}/mesh").content
        return ClassAtlas(facts["class"], mesh, relevance, concepts, measured_on, picture=picture)

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> "RemoteModel":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _answer(
        self, route: str, source: PhotoSource, options: ClassifyOptions, **query: str
    ) -> tuple[dict[str, Any], Photo]:
        self.check(options)
        photo = Photo(source, self.limits)
        form = {"files": {"file": ("photo", photo.file())}, "data": _as_text(options)}
        fields = self._ask(route, form, **query).json(object_hook=_from_json)
        fields["image"]["sha256"] = photo.sha256  # an array's is of its pixels, not of a PNG
        return fields | {"seconds": {}}, photo

    def _ask(self, path: str, form: dict[str, Any] | None = None, **query: str) -> Any:
        deadline, query = time.monotonic() + self._patience, query | {"model": self._wanted}
        while True:
            try:
                reply = self._http.request(
                    "POST" if form else "GET", path, params=query, **form or {}
                )
            except self._unreachable as error:
                cause = f"{type(error).__name__}: {error}"
                raise ServiceError(
                    f"cannot reach the service at {self._place} ({cause})"
                ) from error
            if reply.is_success:
                return reply
            wait = reply.headers.get("retry-after", "")
            if not wait.isdecimal() or time.monotonic() + int(wait) > deadline:
                raise _refusal(reply)
            time.sleep(max(int(wait), 0.1))


def _refusal(reply: Any) -> errors.CaveError:
    status = reply.status_code
    if reply.headers.get("content-type") != "application/problem+json":  # a proxy's, perhaps
        return ServiceError(f"the service answered {status}: check its URL", "bad_answer", status)
    code, detail = (reply.json()[key] for key in ("code", "detail"))
    return _ERRORS[code](detail) if code in _ERRORS else ServiceError(detail, code, status)


def _as_text(options: ClassifyOptions) -> dict[str, str]:
    def text(value: Any) -> str:
        return ",".join(map(str, value)) if isinstance(value, Box) else str(value)

    alarms = options.false_alarm_rate
    given = replace(
        options,
        box=None if options.box is None else parse_box(options.box),
        hide=None if options.hide is None else ";".join(map(text, parse_hide(options.hide))),
        threshold=None if options.threshold is None else parse_threshold(options.threshold),
        miss_rate=None if options.miss_rate is None else parse_rate(options.miss_rate),
        false_alarm_rate=None if alarms is None else parse_alarms(alarms),
    )
    # Left out, an option that is off cannot trouble a service that is older than it.
    return {k: text(v) for k, v in vars(given).items() if v is not None and v is not False}


def _from_json(fields: dict[str, Any]) -> Any:
    if fields.get("encoding") == "npy":
        return np.load(io.BytesIO(base64.b64decode(fields["data"])))
    return fields | {"for_": fields["for"]} if {"for", "against"} <= fields.keys() else fields
