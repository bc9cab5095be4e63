"""Crosslane's exceptions. Their messages are those of the command."""


class Error(Exception):
    """The base of all of Crosslane's exceptions."""


class InputError(Error, ValueError):
    """A query, a key, a file or an argument is wrong. The command exits with 2 for these."""


class InputTypeError(Error, TypeError):
    """An argument has the wrong type, dtype or device."""


class UnavailableError(Error):
    """This machine or process cannot do what was asked, as when there is no GPU."""


class OutOfMemoryError(Error, MemoryError):
    """The host or a GPU has too little free memory."""


class ExecutionError(Error):
    """Something failed as it ran, as in an overflow or a division by zero."""
