"""A data set in 3D: its viewpoints, volumes, meshes and parts."""
