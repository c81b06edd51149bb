"""Without viewpoints, concepts are kinds of appearance, and need no gradient step."""
