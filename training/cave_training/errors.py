"""The errors and warnings that training raises. Every error is a `CaveError`."""

from cave.errors import CaveError


class DataError(CaveError):
    code = "bad_data"


class RecipeError(CaveError):
    code = "bad_recipe"


class CheckpointError(CaveError):
    code = "bad_checkpoint"


class EstimatorError(CaveError):
    code = "bad_estimator"


class WeakModelWarning(UserWarning):
    """A warning that a model was trained, but should not be relied on."""
