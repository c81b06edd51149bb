"""Edit a model that keeps no features of its photos, by changing its head directly."""
