"""Post-hoc concept methods to compare CAVE with. The service imports none of this."""
