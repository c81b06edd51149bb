"""The ways to learn a model from photos, with a folder for each."""
