"""The model bundle: a folder that holds all that a model needs."""
