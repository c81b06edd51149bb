"""Readers for the paper's data sets, as their authors publish them."""

from cave_research.datasets import imagenet3d, ood_cv, pascal

READERS = (
    pascal.read_pascal3d,
    pascal.read_occluded,
    pascal.read_parts,
    imagenet3d.read,
    ood_cv.read,
    ood_cv.read_challenge,
)
