"""The offline pipeline: from labelled photos to a bundle that `cave` can serve."""
