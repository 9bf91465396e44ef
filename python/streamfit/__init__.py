"""Linear regression and GLMs on data larger than memory, with no tuning.

`streamfit.sklearn` has estimators for scikit-learn, and `streamfit.spark` trains on a cluster.
"""

from streamfit._errors import (
    DataError,
    DivergedError,
    Error,
    FileError,
    LimitError,
    LockedError,
    ModelError,
    OptionsError,
    RejectedError,
    StoppedError,
    StreamfitWarning,
)
from streamfit._model import Model, load, train
from streamfit._native import VERSION as __version__

__all__ = [
    "DataError",
    "DivergedError",
    "Error",
    "FileError",
    "LimitError",
    "LockedError",
    "Model",
    "ModelError",
    "OptionsError",
    "RejectedError",
    "StoppedError",
    "StreamfitWarning",
    "__version__",
    "load",
    "train",
]

# Pickles and tracebacks get the public names, as pickles must outlive the layout of these files.
for _class in [Model, Error, StreamfitWarning, *Error.__subclasses__()]:
    _class.__module__ = __name__
