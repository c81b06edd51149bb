"""Read a photo as close-ups: canvas ─ finder ─▶ outline and windows ─ extractor ─▶ features.

The arithmetic here is plain NumPy without branches on values, so `cave export` can trace it.
"""
