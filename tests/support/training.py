"""The stages of training, for tests that look inside them."""

from cave_training.data.source import Source
from cave_training.learners.registry import learner_class


def learner_for(recipe, work=None, **options):
    return learner_class(recipe.fit)(recipe, work, **options)


def trained_model(data, recipe, work):
    """The torch model of the `volumes` learner, with no bundle."""
    learner = learner_for(recipe, work)
    return learner.train(learner.prepare(Source(data))).model
