"""The front doors: the HTTP service and the `cave` command."""
