"""The retired gated learner, of which only what edits its stored bundles is left."""
