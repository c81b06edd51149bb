"""The one module that touches PyTorch3D.

It imports nothing of ours and runs on Python 3.9, so that it can be tested under an older build.
"""

from __future__ import annotations

from typing import Any

import torch
from numpy.typing import NDArray
from pytorch3d.renderer.mesh import rasterize_meshes
from pytorch3d.structures import Meshes


def rasterise(points: NDArray[Any], faces: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """Return the nearest face at each pixel, or -1. `points` are (column, row, depth) in pixels."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    height, width = shape
    vertices = torch.tensor(points, dtype=torch.float32, device=device)
    # PyTorch3D has +x left and +y up, and the short side spans -1 to 1.
    centre = vertices.new_tensor([width / 2, height / 2])
    vertices[:, :2] = (centre - vertices[:, :2]) * 2 / min(height, width)
    mesh = Meshes([vertices], [torch.tensor(faces, dtype=torch.int64, device=device)])
    # Binning is off, since PyTorch3D's binned rasteriser drops faces from dense meshes.
    found = rasterize_meshes(
        mesh, (height, width), faces_per_pixel=1, bin_size=0, perspective_correct=True
    )[0]
    return found[0, :, :, 0].int().cpu().numpy()
