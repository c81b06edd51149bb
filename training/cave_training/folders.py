"""The folders that training writes: those for its results, and the cache of its slow work."""

import hashlib
import json
from pathlib import Path
from typing import Any

from platformdirs.unix import Unix

from cave.errors import OptionError, quoted
from cave.outputs.guard import SharedFolder


def report_folder(path: Path) -> SharedFolder:
    return SharedFolder(path, "report.json", ("report.html", "predictions.csv"))


def page_folder(path: Path, name: str) -> SharedFolder:
    return SharedFolder(path, f"{name}.json", (f"{name}.html",))


def read_facts(path: Path, version: int) -> Any:
    """Read a JSON file that a command wrote, and refuse it unless it has this `version`."""
    content = json.loads(path.read_bytes())
    if (found := content["version"]) != version:
        raise OptionError(
            f"{path} has version {quoted(found)}, and this release reads {version}: "
            "upgrade cave-xai"
        )
    return content


def work_folder(given: Path | None) -> Path:
    return given or Unix("cave").user_cache_path  # ~/.cache/cave on every system


def work_file(work: Path | None, identity: str, suffix: str) -> Path:
    return work_folder(work) / f"{hashlib.sha256(identity.encode()).hexdigest()[:16]}{suffix}"
