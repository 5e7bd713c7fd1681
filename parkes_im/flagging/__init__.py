"""Finding interference."""
