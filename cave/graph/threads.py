"""Keep NumPy's threads off the cores that ONNX Runtime needs."""

import threading
from contextlib import ContextDecorator, ExitStack

import numpy  # noqa: F401 (its BLAS must be loaded before we look for it)
from threadpoolctl import ThreadpoolController


class _OneBlasThread(ContextDecorator):
    """A limit of one BLAS thread for the whole process, lifted when the last caller leaves.

    After one small product, BLAS's threads spin for long enough to halve a pass's speed.
    """

    def __init__(self) -> None:
        self._blas = ThreadpoolController().select(user_api="blas")
        self._lock, self._callers, self._limit = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._callers:
                self._limit.enter_context(self._blas.limit(limits=1))
            self._callers += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._callers -= 1
            if not self._callers:
                self._limit.close()


one_blas_thread = _OneBlasThread()
