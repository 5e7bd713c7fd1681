"""The one exception that users are meant to see."""


class TaskError(Exception):
    """A failure that the user can put right. Its message is one line naming the file or parameter and the cause."""
