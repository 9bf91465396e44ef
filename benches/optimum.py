"""The exact least squares fit of a numeric workload, by a streamed QR in NumPy."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq


@dataclass
class Optimum:
    """R of the QR factorisation of [1, X, y]. It holds all that the loss depends on."""

    r: np.ndarray
    rows: int

    @classmethod
    def of(cls, folder: Path) -> "Optimum":
        saved = folder / "optimum.npz"
        if not saved.exists():
            blocks, rows = [], 0
            for file in sorted((folder / "train").iterdir()):
                for batch in pq.ParquetFile(file).iter_batches(16_384):
                    block = np.column_stack([np.ones(len(batch)), *batch.columns])
                    blocks.append(np.linalg.qr(block, mode="r"))
                    rows += len(batch)
            np.savez(saved, r=np.linalg.qr(np.vstack(blocks), mode="r"), rows=rows)
        stored = np.load(saved)
        return cls(stored["r"], int(stored["rows"]))

    def excess_loss(self, coef: list[float]) -> float:
        """How far the training loss is above its least, as a fraction of that."""
        misfit = self.r[:-1, :-1] @ coef - self.r[:-1, -1]
        return float(misfit @ misfit / self.r[-1, -1] ** 2)

    def largest_error(self, coef: list[float]) -> float:
        """Of any coefficient, in standard errors."""
        inverse = np.linalg.inv(self.r[:-1, :-1])
        sigma = abs(self.r[-1, -1]) / np.sqrt(self.rows - len(coef))
        errors = (coef - inverse @ self.r[:-1, -1]) / (sigma * np.linalg.norm(inverse, axis=1))
        return float(np.abs(errors).max())
