"""Measure a model as the paper does, and as an auditor would."""
