"""The exceptions that vinpaint raises. Each message names the cause, and is written for the user."""


class VinpaintError(Exception):
    """The base class of vinpaint's exceptions."""


class InputError(VinpaintError):
    """An argument or an input file cannot be used (exit code 2)."""


class JobError(VinpaintError):
    """The input was valid, but the job could not be finished (exit code 1)."""


def summarize_exception(error: BaseException) -> str:
    """Return the first line of a library's exception, or its class name if it has no message."""
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
