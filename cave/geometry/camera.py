"""Pascal3D+'s camera. In an object's frame z is up and the front points to -y."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from cave.arrays import Floats
from cave.photos.box import Box
from cave.schema import about

FOCAL = 3000.0


@dataclass(frozen=True)
class Pose:
    """A viewpoint in degrees. At azimuth 0 the object faces the camera, and at 90 image-left."""

    azimuth: Annotated[float, about("Degrees around the object, which faces the camera at 0.")]
    elevation: Annotated[float, about("The camera's degrees above the horizon.")]
    theta: Annotated[float, about("The camera's roll in degrees.")] = 0.0

    def rotation(self) -> Floats:
        """Return the image's right, its up and the direction to the camera, as rows."""
        return rotations(np.array([self.azimuth, self.elevation, self.theta]))


def rotations(angles: Floats) -> Floats:
    """Return `Pose.rotation` (..., 3, 3) for many (azimuth, elevation, theta) at once."""
    azimuth, elevation, theta = np.split(np.radians(angles), 3, axis=-1)
    x, y, z = np.eye(3)
    right = np.cos(azimuth) * x + np.sin(azimuth) * y
    level = np.sin(azimuth) * x - np.cos(azimuth) * y
    back = np.cos(elevation) * level + np.sin(elevation) * z
    up = np.cos(elevation) * z - np.sin(elevation) * level
    cos, sin = np.cos(theta), np.sin(theta)
    return np.stack([cos * right - sin * up, sin * right + cos * up, back], axis=-2)


@dataclass(frozen=True)
class Camera:
    """Looks at the object's centre from `distance`, and shows it at the pixel (`px`, `py`)."""

    pose: Pose
    distance: float
    px: float
    py: float
    focal: float = FOCAL

    @property
    def position(self) -> Floats:
        return self.distance * self.pose.rotation()[2]

    def project(self, points: Floats) -> Floats:
        """Pixels (n, 2) of the object's points (n, 3)."""
        seen = points @ self.pose.rotation().T
        depth = np.maximum(self.distance - seen[:, 2:], 1e-3)
        return self.focal * seen[:, :2] / depth * (1, -1) + (self.px, self.py)

    def rays(self, pixels: Floats) -> Floats:
        """Directions (..., 3) from the camera through `pixels` (..., 2), not of unit length."""
        right, up, back = self.pose.rotation()
        offset = (pixels - (self.px, self.py)) / self.focal
        return offset @ np.stack([right, -up]) - back

    def mirrored(self, width: int) -> "Camera":
        """The camera that sees a left-right symmetric object as in the flipped photo."""
        pose = Pose(-self.pose.azimuth, self.pose.elevation, -self.pose.theta)
        return replace(self, pose=pose, px=width - self.px)


@dataclass(frozen=True)
class BoxCamera(Camera):
    """For a flat layout: it shows the unit square in x and z over a box of any proportions."""

    aspect: float = 1.0  # height over width

    @classmethod
    def over(cls, box: Box) -> "BoxCamera":
        return cls(Pose(0, 0), 100, *box.centre, 100 * box.width, box.height / box.width)

    def project(self, points: Floats) -> Floats:
        return (super().project(points) - (0, self.py)) * (1, self.aspect) + (0, self.py)

    def rays(self, pixels: Floats) -> Floats:
        return super().rays((pixels - (0, self.py)) / (1, self.aspect) + (0, self.py))


def fit_camera(pose: Pose, points: Floats, box: Box) -> Camera:
    """The camera at `pose` under which `points` span `box`, as nearly as their shape allows."""
    nearest = 1.2 * float(np.linalg.norm(points, axis=1).max())
    camera = Camera(pose, 10 * nearest, 0, 0)
    for _ in range(4):  # perspective makes size nearly, but not exactly, inverse to distance
        span = np.linalg.norm(np.ptp(camera.project(points), axis=0))
        distance = camera.distance * float(span / np.linalg.norm(box.size))
        camera = replace(camera, distance=max(distance, nearest))
    pixels = camera.project(points)
    px, py = np.array(box.centre) - (pixels.min(axis=0) + pixels.max(axis=0)) / 2
    return replace(camera, px=float(px), py=float(py))
