"""What can go wrong."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from streamfit._model import Model


class Error(Exception):
    """Any failure, with the file, the row or line, and the column that it concerns if known."""

    path: str | None = None
    row: int | None = None
    line: int | None = None
    column: str | None = None


class OptionsError(Error, ValueError):
    """The options are out of range or contradict each other, whatever the data."""


class FileError(Error, OSError):
    """A file could not be found, read or written."""


class DataError(Error, ValueError):
    """The data is damaged, or does not suit the job."""


class LimitError(Error):
    """The job does not fit the memory limit, or has too many levels."""


class DivergedError(Error):
    """The loss grew without bound."""


class ModelError(Error):
    """A model is damaged, or is from a later release."""


class LockedError(Error):
    """Another run is training the same model."""


class StoppedError(Error):
    """Training reached `max_time`. The same call goes on from its checkpoint."""


class RejectedError(Error):
    """The fit did not converge, or the gate refused it. It is in `model` all the same."""

    model: "Model"


class StreamfitWarning(UserWarning):
    """Something that may make a result differ from what was meant."""

    code: str | None = None
