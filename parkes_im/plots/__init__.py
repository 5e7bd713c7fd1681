"""Pictures of inputs and outputs."""
