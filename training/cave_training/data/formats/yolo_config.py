"""What a YOLO data set says about itself: its classes, and which photos are in which split."""

from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from cave.errors import quoted
from cave.photos.walking import real
from cave_training.data.dataset import SPLIT_NAMES
from cave_training.data.table import Problem, read_text
from cave_training.errors import DataError

YAML = ".yaml", ".yml"
NAME_LISTS = "classes.txt", "classes.names", "obj.names", "_darknet.labels", "labels.txt"


@dataclass(frozen=True)
class Config:
    file: Path
    names: dict[int, str]
    home: Path  # the data set's folder
    splits: list[tuple[str, str]] = field(default_factory=list)  # each with a path, as written
    keypoints: bool = False

    def find(self, written: str) -> Path | None:
        """Find a path by its tails, since it is often another machine's or has a ../ too many."""
        parts = PurePosixPath(written.replace("\\", "/")).parts
        tails = [Path(*parts[n:]) for n in range(len(parts)) if parts[n] not in ("..", "/")]
        places = (self.home / tail for tail in [*tails[:1], Path(*parts), *tails[1:]])
        return next((real(place) for place in places if place.exists()), None)


def read_config(file: Path) -> Config | None:
    """Read a YAML file or a list of names. Return None for YAML that is about something else."""
    if file.suffix.lower() not in YAML:
        return Config(file, _listed_names(file), real(file.parent))
    content = _parse(file)
    if not (isinstance(content, dict) and "names" in content):
        return None
    names = _names(file, content["names"])
    if (count := content.get("nc", str(len(names)))) != str(len(names)):
        raise _fault(file, f"nc is {quoted(count)}, but names lists {len(names)} classes")
    splits = [
        (SPLIT_NAMES[key], str(path))
        for key in SPLIT_NAMES
        for path in (content[key] if isinstance(content.get(key), list) else [content.get(key)])
        if path and path not in ("null", "~")
    ]
    config = Config(file, names, real(file.parent), splits, "kpt_shape" in content)
    home = config.home / str(content.get("path", "")).replace("\\", "/")
    for place in home, config.home / home.name, config.home / "datasets" / home.name:
        moved = Config(file, names, real(place), splits, config.keypoints)
        if place.is_dir() and all(moved.find(path) for _, path in splits[:1]):
            return moved
    return config


class _Loader(yaml.BaseLoader):
    """A YAML loader that leaves values as text, so the classes "no" and "007" keep their names."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for number, (key, _) in enumerate(node.value):
            if key.value in keys[:number]:
                twice = f"{quoted(key.value)} is given twice"
                raise yaml.MarkedYAMLError(problem=twice, problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


def _parse(file: Path) -> Any:
    try:
        return yaml.load(read_text(file), _Loader)
    except yaml.MarkedYAMLError as error:
        place = f"line {error.problem_mark.line + 1}" if error.problem_mark else ""
        cause = f"it is not YAML ({error.problem}): check its tabs, spaces and quotes"
        raise DataError(Problem.at(file, place, cause)) from None
    except (yaml.YAMLError, RecursionError) as error:
        raise _fault(file, f"it is not YAML: {quoted(error, 100)}") from None


def _names(file: Path, given: object) -> dict[int, str]:
    if isinstance(given, list):
        given = {str(number): name for number, name in enumerate(given)}
    if not (
        isinstance(given, dict)
        and all(key.isdecimal() and isinstance(name, str) for key, name in given.items())
    ):
        raise _fault(file, "names must be a list, such as [cat, dog], or lines such as 0: cat")
    if blank := [key for key, name in given.items() if not name.strip()]:
        raise _fault(file, f"class {blank[0]} has no name")
    return {int(key): name for key, name in given.items()}


def _listed_names(file: Path) -> dict[int, str]:
    names = [line.strip() for line in read_text(file).rstrip().splitlines()]
    if not names:
        raise _fault(file, "it is empty: put a class's name on each line")
    if "" in names:
        cause = "it is blank, and tools differ on whether that is a class: delete it, or name it"
        raise DataError(Problem.at(file, f"line {names.index('') + 1}", cause))
    return dict(enumerate(names))


def _fault(file: Path, cause: str) -> DataError:
    return DataError(Problem.at(file, "", cause))
