"""Bundles for tests."""

from cave.bundle.reading import Bundle
from cave.bundle.writing import rewrite
from tests.support.photos import TINY


def copy_tiny(folder):
    """Unlike the stored one, which is from before seals, the copy may be replaced."""
    rewrite(Bundle(TINY), folder, {})
    return folder
