"""Change a trained model. `edit`, the studio and `run --decisions` all make a `Session`."""
