"""Cameras, meshes, volumes, and which face each pixel sees."""
