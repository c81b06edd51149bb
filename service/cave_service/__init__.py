"""The entry points: the HTTP service and the `cave` command."""
