"""The errors that users are meant to read. Anything else is a bug and keeps its traceback."""


class LayertapError(Exception):
    """Base of every error that layertap raises on purpose."""


class InputError(LayertapError):
    """Bad usage or a bad file. The message names the cause and the way out."""


class WriteError(InputError):
    """A file could not be written."""


class RuntimeFailure(LayertapError):
    """A runtime gave no result: `kind` is "refused", "crashed" or "hung", and `reason` is in its own words."""

    def __init__(self, backend: str, kind: str, reason: str) -> None:
        super().__init__(backend, kind, reason)
        self.backend = backend
        self.kind = kind
        self.reason = reason

    def __str__(self) -> str:
        action = "refused the model" if self.kind == "refused" else self.kind
        return f"{self.backend} {action}: {self.reason}"


class LinkError(LayertapError):
    """The machine behind `remote` can't be reached, or, if the link `was_up`, no longer can."""

    def __init__(self, message: str, was_up: bool = False) -> None:
        super().__init__(message)
        self.was_up = was_up


class LayertapWarning(UserWarning):
    """Something went another way than asked, such as a fallback to another backend, and the work goes on."""
