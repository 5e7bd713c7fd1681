"""Training the restoration networks."""
