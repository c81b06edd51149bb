"""The `evidence` learner: which cells count, what they say, and which parts they are."""
