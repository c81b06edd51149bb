"""Pictures for people: overlays on photos, and painted meshes."""
