"""Estimate the viewpoints that a data set lacks (section 4.2)."""

DEFAULT_ESTIMATOR = "orient-anything"
