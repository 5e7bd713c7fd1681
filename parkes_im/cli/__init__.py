"""The command line, and the reference that is derived from the tasks."""
