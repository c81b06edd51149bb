"""Where checkpoints and other slow results are kept between runs."""

import os
from pathlib import Path


def work_folder(given: Path | None) -> Path:
    return given or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cave"
