"""Redis as a store that may fail: any fault is a miss, and costs one short wait at most."""

import asyncio
import hashlib
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

from redis import RedisError, ResponseError
from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.lock import Lock
from redis.exceptions import AskError, ClusterCrossSlotError, ClusterError, LockError

from cave_service.logs import log
from cave_service.metrics import Metrics

Lasting = tuple[str, Mapping[str, bytes]]  # values that never expire, and a key that says so

TIMEOUT, _TRIPS = 0.25, 10  # a request's call gets these seconds, and this many round trips
PATIENCE = 5  # seconds for a call that no request waits on
_AT_ONCE = 32
_SEAL = 16  # bytes of checksum before each value


class RedisStore:
    """A Redis client that makes no calls after a failure, until `keep` finds Redis healthy."""

    def __init__(self, url: str, metrics: Metrics) -> None:
        self._client = Redis.from_pool(BlockingConnectionPool.from_url(url, max_connections=16))
        self._metrics = metrics
        self._claims: dict[str, Lock] = {}
        self._trips: deque[float] = deque(maxlen=5)  # the last round trips, in seconds
        self.healthy = True

    async def keep(self, sets: Iterable[Lasting]) -> None:
        """Store each set, unless it is there. Redis counts as healthy once it takes a write."""
        client, was_healthy = self._client, self.healthy
        try:
            async with asyncio.timeout(PATIENCE):
                await client.ping()  # a new connection takes several round trips
                start = time.perf_counter()
                await client.ping()
                self._trips.append(time.perf_counter() - start)
                if not was_healthy:
                    await client.set("cave:probe", "", ex=1)
            for marker, values in sets:
                await self._store(marker, values)
        except (RedisError, OSError) as error:
            return self._failed(error)
        if not was_healthy:
            self.healthy = True
            log.info("Redis is back")

    async def get(self, key: str) -> bytes | None:
        stored = await self._call(lambda: self._client.get(key))
        intact = stored and stored[:_SEAL] == _seal(key, stored[_SEAL:])
        return stored[_SEAL:] if intact else None

    async def put(self, key: str, value: bytes, seconds: int | None) -> bool:
        sealed = _seal(key, value) + value
        return bool(await self._call(lambda: self._client.set(key, sealed, ex=seconds)))

    async def claim(self, key: str, seconds: int) -> bool:
        """Claim `key`. Return False only while another replica holds a claim that will expire."""
        lock = self._client.lock(f"{key}:claim", timeout=seconds, blocking=False)

        async def attempt() -> bool:
            if await lock.acquire():
                self._claims[key] = lock
                return True
            left = await self._client.ttl(f"{key}:claim")  # -1 never expires, so is no replica's
            return bool(left == -1 or left > seconds)

        return await self._call(attempt) is not False

    async def release(self, key: str) -> None:
        async def attempt() -> None:
            with suppress(LockError):  # it has expired, and may be another replica's by now
                await lock.release()

        if key in self._claims:
            lock = self._claims.pop(key)
            await self._call(attempt)

    async def close(self) -> None:
        await self._client.aclose()

    async def _store(self, marker: str, values: Mapping[str, bytes]) -> None:
        if await asyncio.wait_for(self._client.exists(marker), PATIENCE):
            return
        items = [*values.items(), (marker, b"1")]
        for start in range(0, len(items), _AT_ONCE):
            sealed = {key: _seal(key, v) + v for key, v in items[start : start + _AT_ONCE]}
            await asyncio.wait_for(self._client.mset(sealed), PATIENCE)

    async def _call(self, command: Callable[[], Awaitable[Any]]) -> Any:
        if not self.healthy:
            return None
        try:
            async with asyncio.timeout(TIMEOUT + _TRIPS * min(self._trips, default=0)):
                return await command()
        except (RedisError, OSError) as error:
            return self._failed(error)

    def _failed(self, error: Exception) -> None:
        self._metrics.redis_failures.inc()
        # A key of the wrong type is one bad value, which the next `put` replaces.
        if self.healthy and not (isinstance(error, ResponseError) and "WRONGTYPE" in str(error)):
            self.healthy = False
            cause = f"{type(error).__name__}: {error}".removesuffix(": ")
            cluster = isinstance(error, AskError | ClusterCrossSlotError | ClusterError)
            until = "you use a single server, and not Redis Cluster" if cluster else "it is back"
            log.warning("Redis failed (%s); renders come from memory until %s", cause, until)


def _seal(key: str, value: bytes) -> bytes:
    return hashlib.sha256(key.encode() + value).digest()[:_SEAL]
