"""Where each concept lies on its class's mesh."""
