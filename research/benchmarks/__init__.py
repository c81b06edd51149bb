"""Time CAVE against its rivals. `make bench` runs it; docs/performance.md explains it."""
