"""Finding and running scenarios."""
