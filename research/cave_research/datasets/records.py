"""Pascal3D+'s annotations, which OOD-CV and ImageNet3D follow."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import loadmat

from cave.geometry.camera import FOCAL
from cave_training.data.formats.listing import corners

ANGLES = ("azimuth", "elevation", "theta")


def read_record(path: Path) -> list[dict[str, Any]]:
    """Read a `.mat` file, and return the cells of a row for each of its objects."""
    with path.open("rb") as file:
        record = loadmat(file, simplify_cells=True)["record"]
    found = []
    for entry in as_list(record["objects"]):
        x0, y0, x1, y1 = entry["bbox"].astype(float)  # counted from 1, and inclusive
        cells = {"class": entry["class"]} | corners(x0 - 1, y0 - 1, x1, y1)
        cells |= {flag: number(entry, flag) for flag in ("truncated", "occluded")}
        view = next(iter(as_list(entry.get("viewpoint"))), {})
        if number(view, "distance"):
            cells |= {name: number(view, name) for name in ANGLES} | camera(view)
        elif number(view, "azimuth_coarse") is not None:
            cells |= {name: number(view, f"{name}_coarse") for name in ANGLES[:2]}
            cells["coarse_pose"] = 1
        found.append(cells)
    return found


def degrees(name: str, radians: float) -> float:
    """Convert an angle from radians to degrees.

    An elevation that runs from 0 to 2π has the views from below at its far end. Those become
    negative.
    """
    angle = math.degrees(radians)
    return angle - 360 if name == "elevation" and 180 < angle <= 361 else angle


def camera(view: Mapping[str, Any]) -> dict[str, Any]:
    """Return a viewpoint's distance and principal point for our focal length.

    The distance is scaled in proportion to the focal length, so the object looks the same size.
    """
    focal = (number(view, "focal") or 1) * (number(view, "viewport") or FOCAL)
    distance = float(view["distance"]) * FOCAL / focal
    return {"distance": distance, "px": number(view, "px"), "py": number(view, "py")}


def number(entry: Mapping[str, Any], name: str) -> float | None:
    values = np.ravel(entry.get(name, []))
    return float(values[0]) if values.size else None


def as_list(entries: object) -> list[dict[str, Any]]:
    """Return a MATLAB array of structs as a list.

    SciPy gives an array of one as the struct itself, and an array of none as an empty array.
    """
    return [entries] if isinstance(entries, dict) else entries if isinstance(entries, list) else []
