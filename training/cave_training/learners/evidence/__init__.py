"""The evidence learner: a finder outlines the object, and its close-ups are scored alone."""
