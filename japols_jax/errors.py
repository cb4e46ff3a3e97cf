"""The errors that users can act on."""


class InputError(ValueError):
    """Input that cannot be used. The message is one line: the cause, then the remedy."""
