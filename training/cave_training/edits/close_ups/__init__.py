"""The edits of a model of close-ups, which is fitted again from its features."""
