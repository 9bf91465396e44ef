"""Progress on standard error, and warnings as Python's own."""

import os
import sys
import time
import warnings
from types import TracebackType
from typing import Self

from streamfit._errors import StreamfitWarning

# The time between lines of progress in a log.
LINE_SECONDS = 10


class Reporter:
    """Shows a job's progress, and holds its warnings until it has ended.

    A warning that is raised as an error then does not cut the job short.
    """

    def __init__(self, quiet: bool) -> None:
        self.quiet = quiet or sys.stderr is None
        self.redraws = not self.quiet and (sys.stderr.isatty() or "ipykernel" in sys.modules)
        self.drawn = 0
        self.shown = time.monotonic()
        self.warnings: list[StreamfitWarning] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, _: BaseException | None, __: TracebackType | None
    ) -> None:
        self._write("")
        frame, level = sys._getframe(), 1
        while frame.f_back and frame.f_code.co_filename.startswith(os.path.dirname(__file__)):
            frame, level = frame.f_back, level + 1
        for warning in self.warnings:
            warnings.warn(warning, stacklevel=level)

    def _write(self, text: str) -> None:
        if not self.quiet and (text or self.drawn):
            sys.stderr.write((f"\r{' ' * self.drawn}\r" if self.drawn else "") + text)
            sys.stderr.flush()
            self.drawn = 0 if text.endswith("\n") else len(text)

    def progress(self, stage: str, rows: int, total_rows: int) -> None:
        if self.redraws or time.monotonic() - self.shown >= LINE_SECONDS:
            self.shown = time.monotonic()
            line = (
                f"{stage}: {rows / total_rows:.0%} of {total_rows:,} rows" if total_rows else stage
            )
            self._write(line if self.redraws else line + "\n")

    def epoch(self, number: int, loss: float, validation_loss: float | None) -> None:
        validation = "" if validation_loss is None else f", validation loss {validation_loss:.7g}"
        self.note(f"epoch {number}: loss {loss:.7g}{validation}")

    def note(self, text: str) -> None:
        self._write(text + "\n")

    def warning(self, code: str, text: str) -> None:
        warning = StreamfitWarning(text)
        warning.code = code
        self.warnings.append(warning)
