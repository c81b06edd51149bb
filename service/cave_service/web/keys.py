"""Optional API keys."""

import hashlib
import hmac

from fastapi import Request
from pydantic import SecretStr

from cave_service.problems import Problem


class KeyCheck:
    """A dependency of every route but the probes and the docs. It runs before the body is read."""

    def __init__(self, keys: list[SecretStr]) -> None:
        self._digests = [_digest(key.get_secret_value().encode()) for key in keys]

    async def __call__(self, request: Request) -> None:
        if not self._digests:
            return
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        offered = [
            request.headers.get("x-api-key", ""),
            token if scheme.lower() == "bearer" else "",
        ]
        # Digests have one length and every pair is compared, so the time tells nothing.
        matches = [
            hmac.compare_digest(_digest(text.strip().encode("latin-1")), digest)
            for text in offered
            for digest in self._digests
        ]
        if not any(matches):
            detail = "send a valid API key, as `Authorization: Bearer KEY` or `X-API-Key: KEY`"
            raise Problem(401, "bad_api_key", detail, {"WWW-Authenticate": "Bearer"})


def _digest(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()
