"""Who can reach a service that has no keys, and what it may show them."""

from ipaddress import ip_address

from fastapi import Request

from cave.errors import quoted
from cave_service.problems import Problem
from cave_service.settings import Settings

FORWARDED = "forwarded", "x-forwarded-for", "x-real-ip"


async def check_host(request: Request) -> None:
    """Refuse another site's page, which can reach loopback through a name that points there."""
    settings, name = _settings(request), _name(request)
    if settings.api_keys or not _on_loopback(request) or _is_loopback(name):
        return
    if name not in map(str.lower, settings.allowed_hosts):
        raise Problem(
            403,
            "unknown_host",
            f"this service listens on loopback, and was asked for the host {quoted(name)}: use "
            "localhost, add that name to CAVE_ALLOWED_HOSTS, or set CAVE_API_KEYS",
        )


def shows_examples(request: Request) -> bool:
    """Tell whether this caller may see patches of the training photos."""
    settings = _settings(request)
    proxied = any(name in request.headers for name in FORWARDED)
    local = _on_loopback(request) and _is_loopback(_name(request)) and not proxied
    return bool(local or settings.api_keys or settings.public_examples)


def _on_loopback(request: Request) -> bool:
    address, _ = request.scope.get("server") or ("", 0)
    return _is_loopback(_settings(request).host) and _is_loopback(address)


def _is_loopback(name: str) -> bool:
    try:
        return ip_address(name).is_loopback
    except ValueError:
        return name.rpartition(".")[2] == "localhost"


def _name(request: Request) -> str:
    """Return the Host header without its port. A browser always sends one."""
    host = request.headers.get("host", "localhost").lower()
    return host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]


def _settings(request: Request) -> Settings:
    return request.app.state.service.settings
