"""Describe a dataclass's fields once, for Python's keywords, flags and the OpenAPI schema."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import fields
from typing import Any, NamedTuple, TypeVar

from pydantic import Field, TypeAdapter

Answer = TypeVar("Answer")


class Typed(NamedTuple):
    """A mark on an argument that the command line takes as this other type."""

    kind: Any


def about(text: str) -> Any:
    """Describe a field, for the OpenAPI schema and `--help`."""
    return Field(description=text)


def names_in(kind: Any) -> list[str]:
    return [field.name for field in fields(kind)]


def adapter(kind: Any) -> TypeAdapter[Any]:
    """Return the cached adapter that checks, serialises and describes a dataclass."""
    return _adapter(kind)


_adapter = functools.cache(TypeAdapter)


def with_fields(
    function: Callable[..., Answer],
    kind: Any,
    adapt: Callable[[inspect.Parameter], inspect.Parameter] = lambda field: field,
) -> Callable[..., Answer]:
    """Show `kind`'s fields in the signature of `function`, in place of its **options."""
    signature = inspect.signature(function, follow_wrapped=False)
    own = [each for each in signature.parameters.values() if each.kind != each.VAR_KEYWORD]
    more = map(adapt, inspect.signature(kind).parameters.values())
    function.__signature__ = signature.replace(parameters=[*own, *more])  # type: ignore[attr-defined]
    return function
