"""Every error as `application/problem+json` (RFC 9457)."""

import json
from collections.abc import Mapping
from http import HTTPStatus

from starlette.responses import Response

from cave import errors

PROBLEM_JSON = "application/problem+json"
MAX_DETAIL = 3000

_STATUSES: dict[type[errors.CaveError], int] = {
    errors.PhotoError: 400,
    errors.NotFoundError: 404,
    errors.PhotoTooLargeError: 413,
    errors.UnsupportedFormatError: 415,
    errors.PhotoTooSmallError: 422,
    errors.OptionError: 422,
    errors.OutOfMemoryError: 503,
    errors.DeviceError: 503,
}


class Problem(errors.CaveError):
    """A refusal that only HTTP has."""

    def __init__(
        self, status: int, code: str, detail: str, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(detail)
        self.status, self.code, self.headers = status, code, dict(headers or {})
        if status == 503:
            self.headers.setdefault("Retry-After", "2")

    @classmethod
    def of(cls, error: errors.CaveError) -> "Problem":
        if isinstance(error, Problem):
            return error
        status = next((_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES), 500)
        return cls(status, error.code, str(error))

    def response(self, path: str = "") -> Response:
        body = {
            "type": "about:blank",
            "status": self.status,
            "title": "Client Closed Request"
            if self.status == 499
            else HTTPStatus(self.status).phrase,
            "code": self.code,
            "detail": str(self)[:MAX_DETAIL],
        }
        kind = PROBLEM_JSON
        if path.startswith(("/v1/", "/v2")):  # their clients read only that field, of that type
            body["error"], kind = body["detail"], "application/json"
        return Response(json.dumps(body), self.status, self.headers, kind)


def client_gone() -> Problem:
    """Return the problem for a client that hung up. nginx's status shows in logs and metrics."""
    return Problem(499, "client_gone", "the client hung up before it was answered")


def not_ready() -> Problem:
    return Problem(503, "not_ready", "the model is still loading: try again shortly")
