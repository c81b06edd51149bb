"""A researcher's own code, named as `module:function`."""

import importlib
import inspect
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from cave import Model
from cave.arrays import Bools, Floats
from cave.errors import OptionError, quoted
from cave.photos.box import Box
from cave.photos.decoding import Photo
from cave.photos.framing import Frame, Framing
from cave_training.methods.protocol import Found, Look, Masking, Method, OtherMethod, Verdict

NEEDED_BY = {
    "verdict": "accuracy, occlusion and corruption",
    "concepts": "consistency, localisation and faithfulness",
    "masked": "faithfulness",
}


def imported(option: str, name: str, *parameters: str) -> Callable[..., Any]:
    """Import `module:function`, and check that it takes `parameters`.

    The module may be in the current folder.
    """
    module, _, function = name.rpartition(":")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        found = getattr(importlib.import_module(module.removesuffix(".py")), function)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise OptionError(f"{option} {quoted(name)} cannot be imported: {error}") from None
    if not callable(found):
        raise OptionError(f"{option} {quoted(name)} is not a function")
    try:
        with suppress(ValueError):  # A compiled function may have no signature.
            inspect.signature(found).bind(*parameters)
    except TypeError as error:
        wanted = ", ".join(parameters)
        raise OptionError(f"{option} {quoted(name)} must take ({wanted}): {error}") from None
    return found


def load_plugin(name: str, model: Model) -> OtherMethod:
    method = imported("--method", name, "model")(model)
    if lacking := [part for part in ("classes", "framing", "look") if not hasattr(method, part)]:
        raise OptionError(f"{name} must return a method, but what it returned has no {lacking[0]}")
    checked, note = _Checked(name, method), f"This is the method {name}, and not CAVE."
    return OtherMethod(checked, name, tuple(method.classes), (), {}, note, classifies=True)


@dataclass(frozen=True)
class _Checked:
    """A researcher's method, with checks on all that it returns.

    A wrong shape would otherwise fail far from its cause, or give a wrong figure.
    """

    name: str
    method: Method

    @property
    def classes(self) -> list[str]:
        return list(self.method.classes)

    @property
    def framing(self) -> Framing:
        return self.method.framing

    def look(self, photo: Photo, place: Box | Frame) -> Look:
        frame = self.framing.frame(photo.size, place)
        return _CheckedLook(self, self.method.look(photo, frame), frame)


@dataclass(frozen=True)
class _CheckedLook:
    method: _Checked
    look: Look
    frame: Frame

    def verdict(self) -> Verdict:
        verdict = self._typed("verdict() to return", self._call("verdict"), Verdict)
        logits = self._array("logits", verdict.logits, len(self.method.classes))
        return verdict._replace(logits=logits)

    def concepts(self, name: str) -> dict[int, Found]:
        size = self.frame.framing.height, self.frame.framing.width
        concepts = self._typed("concepts() to return", self._call("concepts", name), Mapping)
        checked = {}
        for index, found in concepts.items():
            self._typed("each concept's key to be", index, Integral)
            self._typed("each concept to be", found, Found)
            self._array("importances", found.importance)
            checked[index] = found._replace(map=self._array("maps", found.map, *size))
        return checked

    def masked(self, kept: Bools, masking: Masking) -> Floats:
        logits = self._call("masked", kept, masking)
        return self._array("masked logits", logits, len(kept), len(self.method.classes))

    def _call(self, name: str, *args: object) -> Any:
        if not hasattr(self.look, name):
            raise OptionError(
                f"{self.method.name}'s look has no {name}(): add it, or give a --measure without "
                f"{NEEDED_BY[name]}"
            )
        return getattr(self.look, name)(*args)

    def _typed(self, what: str, given: Any, kind: type) -> Any:
        if not isinstance(given, kind):
            raise OptionError(
                f"{self.method.name} needs {what} a {kind.__module__}.{kind.__name__}, and gave "
                f"{type(given).__name__}"
            )
        return given

    def _array(self, what: str, given: Any, *shape: int) -> Floats:
        values = np.asarray(given, np.float32)
        if values.shape != shape or not np.isfinite(values).all():
            raise OptionError(
                f"{self.method.name} must give finite {what} of shape {shape}, and gave the shape "
                f"{values.shape}"
            )
        return values
