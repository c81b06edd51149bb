"""An in-process store that forgets the least recently used, and the expired."""

import time
from collections import OrderedDict


class MemoryStore:
    def __init__(self, capacity: int, seconds: float) -> None:
        self._capacity, self._seconds, self._size = capacity, seconds, 0
        self._entries: OrderedDict[str, tuple[float, bytes]] = OrderedDict()

    def get(self, key: str) -> bytes | None:
        expiry, value = self._entries.get(key, (0.0, b""))
        if expiry <= time.monotonic():
            return None
        self._entries.move_to_end(key)
        return value

    def put(self, key: str, value: bytes) -> None:
        self._size += len(value) - len(self._entries.pop(key, (0, b""))[1])
        self._entries[key] = time.monotonic() + self._seconds, value
        while self._size > self._capacity:
            self._size -= len(self._entries.popitem(last=False)[1][1])
