"""Writing what an evaluation found."""
