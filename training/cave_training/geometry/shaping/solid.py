"""Choose the photos that shape a class's mesh, and give the fitted shape a surface and colours."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from scipy.ndimage import binary_erosion, distance_transform_edt, gaussian_filter
from skimage.measure import marching_cubes
from torch import Tensor
from trimesh import Trimesh
from trimesh.smoothing import filter_taubin

from cave.arrays import Floats
from cave.close_ups.viewpoints import gaps
from cave.geometry.camera import Pose
from cave.geometry.mesh import Mesh
from cave_training.geometry.shaping.body import Shape, enlarged
from cave_training.geometry.shaping.cutouts import SIDE, Cutout, largest_piece
from cave_training.geometry.shaping.fitting import Fit, fit, sampled

PHOTOS = 14  # that shape a mesh
CROWDING, NEAR = 0.4, 25  # A photo's merit falls by this for each chosen one within those degrees.
WINGED, SPAN = 0.08, 2.0  # the share of thin parts; and the width over the height, when turned
TRACED, SIDE_ON = 0.85, (0.6, 0.85)  # the lead's share in the profile, as the sine of its azimuth
FACES, COARSE = 12_000, 40  # of a mesh, roughly; and voxels along the grid that first measures it
UNSEEN = 5e-4  # A face that has less weight than this from the photos takes the usual colour.


class Solid(NamedTuple):
    mesh: Mesh  # with a unit diagonal
    colours: Floats  # F, 3
    points: Floats  # that fill it


@torch.no_grad()
def shaped(cutouts: Sequence[Cutout], poses: Sequence[Pose], merits: Floats) -> Solid:
    """Fit a solid to the best photos. One of them leads, since a mean of many would be a blur."""
    winged, (rows, merits) = _has_wings(cutouts, poses), _varied(poses, merits)
    cutouts, scores = [cutouts[n] for n in rows], torch.tensor(merits).float()
    fitted = fit(cutouts, [poses[n] for n in rows], (0.7 * scores).softmax(0), winged)

    # A round body takes its finer parts, such as a bill, from the outline of a side view.
    sines, roundness = fitted.cameras.rotations()[:, 2, 0].abs(), 1 - fitted.body.boxiness
    side_on = roundness * (fitted.weights @ sines.square()) * sines.square()
    lead = int((scores + 8 * fitted.overlaps + 4 * side_on).argmax())
    share = TRACED * roundness * float(np.interp(sines[lead].item(), SIDE_ON, (0, not winged)))
    profile = enlarged(fitted.body.shape().planes[0], SIDE)
    profile = profile.lerp(_seen_on_middle(fitted, cutouts[lead], lead), share)
    mesh, points = _surface(fitted.body.with_profile(profile))
    colours = _colours(mesh, fitted, cutouts, lead)
    stretch = (share * fitted.cameras.stretches[lead]).exp().numpy()
    middle = (mesh.vertices.min(axis=0) + mesh.vertices.max(axis=0)) / 2
    scale = stretch / np.linalg.norm(np.ptp(mesh.vertices, axis=0) * stretch)
    vertices, points = ((each - middle) * scale for each in (mesh.vertices, points))
    return Solid(replace(mesh, vertices=vertices), colours, points)


def _varied(poses: Sequence[Pose], merits: Floats) -> tuple[list[int], Floats]:
    """Pick the best photos from all directions, and return them with their merits when picked."""
    turns, left = np.abs(gaps(np.array([pose.azimuth for pose in poses]), 0)), merits.astype(float)
    picked = {}
    for _ in range(min(PHOTOS, len(poses))):
        best = int(left.argmax())
        picked[best], left[best] = left[best], -np.inf
        left -= CROWDING * np.exp(-(((turns - turns[best]) / NEAR) ** 2))
    return list(picked), np.array(list(picked.values()))


def _has_wings(cutouts: Sequence[Cutout], poses: Sequence[Pose]) -> bool:
    """Tell whether thin parts stick out sideways, which no side profile can show."""
    aspects = np.array([cutout.outline.shape[1] / cutout.outline.shape[0] for cutout in cutouts])
    sines = np.abs(np.sin(np.radians([pose.azimuth for pose in poses])))
    turned = sines < 0.8
    if turned.sum() < 2 or np.median([cutout.thinness for cutout in cutouts]) < WINGED:
        return False
    # As a body without wings turns away from the side, its outline narrows by the sine.
    side = np.median(aspects[~turned] if not turned.all() else aspects)
    wider = np.median(aspects[turned] / sines[turned].clip(min=0.5)) / side
    return bool(np.median(aspects[turned]) > SPAN and wider > 1.1)


def _seen_on_middle(fitted: Fit, cutout: Cutout, photo: int) -> Tensor:
    """Return how deep each point (z, y) of the plane of symmetry is in one photo's outline."""
    line = torch.linspace(-1, 1, SIDE)
    pixels = fitted.cameras.project(torch.cartesian_prod(line, line, torch.zeros(1)).flip(1))
    depths = distance_transform_edt(cutout.mask) - distance_transform_edt(~cutout.mask)
    plane = torch.tensor(depths * 2 / SIDE).float()[None, None]
    return sampled(plane, pixels[photo][None]).view(SIDE, SIDE)


def _surface(shape: Shape) -> tuple[Mesh, Floats]:
    """Return a mesh with about `FACES` faces, however slender it is, and the voxels inside it."""
    rough, _ = _marched(shape, np.ones(3), 2 / COARSE)
    reach = np.abs(rough.vertices).max(axis=0) + 0.2  # The rough one may miss thin parts.
    mesh, points = _marched(shape, reach, float(np.sqrt(3 * rough.areas.sum() / FACES)))
    # Marching cubes leaves slivers, whose normals would be drawn as creases.
    smooth = filter_taubin(Trimesh(mesh.vertices, mesh.faces, process=False), iterations=4)
    return replace(mesh, vertices=np.array(smooth.vertices)), points


def _marched(shape: Shape, reach: Floats, step: float) -> tuple[Mesh, Floats]:
    counts = np.ceil(reach / step).astype(int)
    x, y, z = (torch.arange(-n, n + 1) * step for n in counts.tolist())
    half = shape.field(torch.stack(torch.meshgrid(x[x >= 0], y, z, indexing="ij"), dim=-1)).numpy()
    values = np.concatenate([half[:0:-1], half]) - min(0, half.max() - step / 2)
    inside = largest_piece(values > 0)
    values = np.pad(np.where(inside, values, -np.abs(values)), 1, constant_values=-step)
    corners, faces = marching_cubes(values, 0, gradient_direction="ascent")[:2]  # type: ignore[no-untyped-call]
    mesh = Mesh((corners - 1 - counts) * step, faces, np.zeros(len(faces), int), ("",))
    return mesh, (np.argwhere(inside) - counts) * step


def _colours(mesh: Mesh, fitted: Fit, cutouts: Sequence[Cutout], lead: int) -> Floats:
    """Colour each face from the best photos that look squarely at it, or at its mirror image."""
    weights = (fitted.weights / fitted.weights.max() / 1.5) ** 4
    weights[lead] = 1
    planes = torch.tensor(np.array([_spread(cutout) for cutout in cutouts])).float()
    usual = np.median(cutouts[lead].colours[cutouts[lead].mask], axis=0) / 255
    sums, totals = UNSEEN * torch.tensor(usual)[:, None], torch.tensor(UNSEEN)
    for side in (1, 1, 1), (-1, 1, 1):
        centres, normals = torch.tensor(np.array([mesh.centres, mesh.normals]) * side).float()
        seen = sampled(planes, fitted.cameras.project(centres))
        squarely = (fitted.cameras.rotations()[:, 2] @ normals.T).relu() ** 4
        shares = weights[:, None] * squarely * seen[:, 3].square()
        sums, totals = sums + (seen[:, :3] * shares[:, None]).sum(0), totals + shares.sum(0)
    return (sums / totals).T.numpy()


def _spread(cutout: Cutout) -> Floats:
    """Return the object's colours, spread over the background, and a soft mask (4, h, w)."""
    inner = binary_erosion(cutout.mask)
    outside = ~(inner if inner.any() else cutout.mask)
    nearest = distance_transform_edt(outside, return_distances=False, return_indices=True)
    soft = gaussian_filter(cutout.mask.astype(float), 2)
    return np.dstack([cutout.colours[*nearest] / 255, soft]).transpose(2, 0, 1)
