"""A request's options, and their checks. Python, HTTP and the command line follow from these."""

import functools
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, fields
from itertools import repeat
from numbers import Integral, Real
from pathlib import PurePath
from typing import Annotated, Any, Concatenate, NamedTuple, ParamSpec, TypeVar

import numpy as np
from pydantic import BeforeValidator, Field, PlainValidator, WithJsonSchema

from cave.answers import Classification
from cave.bundle.atlas import ClassAtlas
from cave.errors import CaveError, NotFoundError, OptionError, PhotoError, quoted
from cave.head.base import Head
from cave.photos.box import Box, BoxLike, parse_box
from cave.photos.decoding import PhotoSource
from cave.schema import Typed, about, with_fields
from cave.what_if import known_names

DEFAULT_CONCEPTS = 5
MOST_HIDDEN, LONGEST_HIDE = 500, 20_000  # items, and letters

HideLike = str | Sequence[float] | Sequence[str | Sequence[float]]

Fields = ParamSpec("Fields")
Owner = TypeVar("Owner")
Options = TypeVar("Options")
Answer = TypeVar("Answer")
Item = TypeVar("Item")


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("give a whole number")
    return value


def is_flag(value: object) -> bool:
    """Say whether a value is a yes or a no. Text is not, since Python takes "false" for true."""
    return isinstance(value, Real | np.bool_ | None) and value in (0, 1, None)


def parse_hide(value: HideLike) -> tuple[str | Box, ...]:
    """Read names and boxes from a list, or from text with a semicolon between items."""
    if not isinstance(value, str | list | tuple):
        raise OptionError(f"hide must be names or boxes, not {quoted(value)}")
    if len(str(value)) > LONGEST_HIDE:
        raise OptionError(f"hide is over {LONGEST_HIDE:,} letters long: give fewer, larger boxes")
    one_box = len(value) > 0 and all(isinstance(each, Real) for each in value)
    items: list[Any] = []
    for item in [value] if isinstance(value, str) or one_box else value:
        items += filter(None, map(str.strip, item.split(";"))) if isinstance(item, str) else [item]
    if len(items) > MOST_HIDDEN:
        raise OptionError(f"hide has over {MOST_HIDDEN} items: give fewer, larger boxes")
    try:
        return tuple(
            i if isinstance(i, str) and i.strip(_OF_A_BOX) else parse_box(i) for i in items
        )
    except OptionError as error:
        raise OptionError(f"hide: {error}") from None


def parse_threshold(value: Any) -> float:
    if 0 <= (number := _number(value)) < math.inf:
        return number
    raise OptionError(f"threshold must be a number of 0 or more, not {quoted(value)}")


def parse_rate(value: Any) -> float:
    if 0 < (number := _number(value)) < 1:
        return number
    raise OptionError(f"miss_rate must lie between 0 and 1, such as 0.05, not {quoted(value)}")


def parse_alarms(value: Any) -> float:
    if 1e-9 <= (number := _number(value)) < 0.5:
        return number
    raise OptionError(
        f"false_alarm_rate must lie between 0 and 0.5, such as 0.02, not {quoted(value)}"
    )


def _number(value: Any) -> float:
    try:
        return math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


_OF_A_BOX = "0123456789.,-[]() "
_Hide = Annotated[HideLike, PlainValidator(parse_hide), WithJsonSchema({"type": "string"})]
_Threshold = Annotated[
    float, PlainValidator(parse_threshold), WithJsonSchema({"type": "number", "minimum": 0})
]
_Rate = Annotated[float, PlainValidator(parse_rate), WithJsonSchema({"type": "number"})]
_Alarms = Annotated[float, PlainValidator(parse_alarms), WithJsonSchema({"type": "number"})]
_Box = Annotated[BoxLike, PlainValidator(parse_box), WithJsonSchema({"type": "string"})]
_Count = Annotated[int, Field(ge=0), BeforeValidator(_not_a_flag)]


@dataclass(frozen=True, kw_only=True)
class ClassifyOptions:
    box: Annotated[
        _Box | None,
        Typed(str | None),
        about("The object to look at: x0,y0,x1,y1 in pixels of the upright photo."),
    ] = None
    concepts: Annotated[
        _Count | None, Typed(int | None), about("How many concepts to list; 5 by default.")
    ] = None
    target: Annotated[
        str | None, about("The class whose concepts are listed; the highest logit's by default.")
    ] = None
    pose: Annotated[bool, about("Also estimate the viewpoint.")] = False
    objects: Annotated[
        bool, about("Also look for separate objects, and classify each in its own box.")
    ] = False
    versus: Annotated[
        str | None, about("A class to contrast the target with, or `auto` for the nearest.")
    ] = None
    hide: Annotated[
        _Hide | None,
        Typed(list[str] | None),
        about("Answer with these greyed out: concept ids, part names or boxes, with ; between."),
    ] = None
    verify: Annotated[
        bool, about("Measure each listed concept's and part's `effect`, by hiding it.")
    ] = False
    threshold: Annotated[
        _Threshold | None,
        Typed(float | None),
        about("The least recognition score that earns a label; the model's own by default."),
    ] = None
    miss_rate: Annotated[
        _Rate | None,
        Typed(float | None),
        about("Add a `decision`, which may wrongly rule a class out for this share of its photos."),
    ] = None
    false_alarm_rate: Annotated[
        _Alarms | None,
        Typed(float | None),
        about("With a normal class, the share of normal photos that may count as unusual."),
    ] = None

    def __post_init__(self) -> None:
        for field in fields(self):
            if field.default is False and not is_flag(value := getattr(self, field.name)):
                raise OptionError(f"{field.name} must be True or False, not {quoted(value)}")
        for name in "target", "versus":
            if not isinstance(value := getattr(self, name), str | Integral | None):
                raise OptionError(f"{name} must be a class's name, not {quoted(value)}")


@dataclass(frozen=True, kw_only=True)
class ExplainOptions(ClassifyOptions):
    exact: Annotated[
        bool, about("Give each concept a backward pass of its own, which is slower.")
    ] = False


def taking(
    kind: Callable[Fields, Options],
) -> Callable[
    [Callable[[Owner, PhotoSource, Options], Answer]],
    Callable[Concatenate[Owner, PhotoSource, Fields], Answer],
]:
    """Let a method of a photo and its options take the options as keyword arguments."""

    def decorate(method: Callable[[Owner, PhotoSource, Options], Answer]) -> Any:
        @functools.wraps(method)
        def call(self: Owner, photo: PhotoSource, **options: Any) -> Answer:
            return method(self, photo, kind(**options))  # type: ignore[call-arg]

        return with_fields(call, kind)

    return decorate


class Request(NamedTuple):
    listed: int  # how many concepts
    target: int | None
    rival: int | None  # None for `auto` too
    hide: list[str | Box]
    threshold: float | None
    miss_rate: float | None
    false_alarm_rate: float | None


def resolve(
    options: ClassifyOptions, model: "Classifier", atlas: Sequence[ClassAtlas], head: Head
) -> Request:
    """Check the options against one model, and put them in its terms."""
    listed, target = model.check_options(options.concepts, options.target)
    rival, versus = None, options.versus
    if versus is not None and len(atlas) < 2:
        raise OptionError("versus needs a second class, and this model has only one")
    try:
        rival = None if versus is None else model.class_index(versus)
    except NotFoundError as error:
        if str(versus).strip().casefold() != "auto":
            raise OptionError(f"versus: {error}; or give auto") from None
    if rival is not None and rival == target:
        raise OptionError("versus and target are the same class: give another, or auto")
    hide = [] if options.hide is None else known_names(parse_hide(options.hide), atlas)
    threshold = None if options.threshold is None else parse_threshold(options.threshold)
    if rate := None if options.miss_rate is None else parse_rate(options.miss_rate):
        check_rate(head, rate)
    alarms = None if options.false_alarm_rate is None else parse_alarms(options.false_alarm_rate)
    if alarms and head.normal is None:
        raise OptionError("false_alarm_rate needs a model with a normal class: use miss_rate")
    return Request(listed, target, rival, hide, threshold, rate, alarms)


def check_rate(head: Head, rate: float) -> None:
    if not head.conformal:
        raise OptionError(
            "miss_rate needs the scores of the photos that calibrated the model, and this one has "
            "none: train it again, or run cave-train edit with --data"
        )
    head.conformal.check(rate, head.classes, head.normal)


class Classifier:
    """What a loaded model and a connected one have in common."""

    name: str
    version: str
    classes: list[str]
    concepts_per_class: int
    most_listed: int  # the most concepts that a request may ask for
    at_once: int  # photos that it takes to keep the device busy
    classify: Callable[..., Classification]

    def class_index(self, name: str) -> int:
        """Return the number of a class, whatever the letter case of its name."""
        for label, known in enumerate(self.classes):
            if known.casefold() == str(name).strip().casefold():
                return label
        raise NotFoundError(
            f"there is no class {quoted(name)}; the classes are {', '.join(self.classes)}"
        )

    def check_options(self, concepts: int | None, target: str | None) -> tuple[int, int | None]:
        """Return how many concepts to list, and the index of `target`."""
        count = min(DEFAULT_CONCEPTS, self.concepts_per_class) if concepts is None else concepts
        most = self.most_listed
        if isinstance(count, bool) or not (isinstance(count, Integral) and 0 <= count <= most):
            raise OptionError(
                f"concepts must be a whole number from 0 to {most}, not {quoted(count)}"
            )
        try:
            return int(count), None if target is None else self.class_index(target)
        except NotFoundError as error:
            raise OptionError(f"target: {error}") from None

    def check(self, options: ClassifyOptions) -> object:
        return self.check_options(options.concepts, options.target)

    def classify_many(
        self,
        photos: Iterable[PhotoSource],
        boxes: Iterable[BoxLike | None] | None = None,
        **options: Any,
    ) -> Iterator[Classification | CaveError]:
        """Yield each photo's answer in order, or the error if that photo or its box is bad.

        `photos` may be endless. `boxes` has one box, or None, for each; `options` are for all.
        """
        if isinstance(photos, str | bytes | PurePath):
            raise OptionError("classify_many takes a list of photos: for one, use classify")
        self.check(ClassifyOptions(**options))

        def answer(case: tuple[PhotoSource, BoxLike | None]) -> Classification | CaveError:
            photo, box = case
            try:
                return self.classify(photo, **options if box is None else options | {"box": box})
            except (PhotoError, OptionError) as error:
                return error

        if isinstance(photos, Sized) and isinstance(boxes, Sized) and len(photos) != len(boxes):
            raise OptionError(f"there are {len(photos)} photos, and {len(boxes)} boxes")
        cases = zip(photos, repeat(None) if boxes is None else boxes, strict=boxes is not None)
        return in_order(answer, cases, self.at_once)


def in_order(
    work: Callable[[Item], Answer], items: Iterable[Item], threads: int
) -> Iterator[Answer]:
    """Map `work` over `items` on threads. A pool's own `map` would read them all first."""
    pool = ThreadPoolExecutor(threads, "cave-many")
    pending: deque[Future[Answer]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
