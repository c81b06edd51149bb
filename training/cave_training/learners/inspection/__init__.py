"""The evidence learner with a normal class."""
