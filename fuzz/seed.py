"""Writes the fuzzer's first inputs: column chunks of small Parquet files, each after the eight bytes that describe it.

Usage: python fuzz/seed.py fuzz/corpus/tuned
"""

import itertools
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

ROWS, WIDTH = 200, 3
CODECS = ["none", "snappy", "zstd"]


def columns(nulls: float) -> list[pa.Array]:
    """One of each kind, in the order of the match in tuned.rs."""
    rng = np.random.default_rng(0)
    mask, small = rng.random(ROWS) < nulls, rng.integers(40, size=ROWS)
    flat = [
        small % 2 == 0,
        small.astype("i1"),
        rng.random(ROWS, "f4"),
        small // 9,
        small.astype(str),
    ]
    lists = pa.FixedSizeListArray.from_arrays(pa.array(rng.random(ROWS * WIDTH, "f4")), WIDTH)
    return [*(pa.array(values, mask=mask) for values in flat), lists]


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    settings = itertools.product([0, 0.2], CODECS, ["1.0", "2.0"], [0, 64, 1 << 20], [False, True])
    for number, (nulls, codec, version, dictionary, checksum) in enumerate(settings):
        for kind, column in enumerate(columns(nulls)):
            file = pa.BufferOutputStream()
            pq.write_table(
                pa.table({"x": column}),
                file,
                compression=codec,
                data_page_version=version,
                use_dictionary=dictionary > 0,
                dictionary_pagesize_limit=dictionary,
                write_batch_size=50,
                data_page_size=128,
                write_page_checksum=checksum,
            )
            whole = file.getvalue()
            chunk = pq.read_metadata(pa.BufferReader(whole)).row_group(0).column(0)
            plan = bytes(
                [
                    kind,
                    CODECS.index(codec),
                    2 if kind == 5 else 1,
                    ROWS,
                    0,
                    48,
                    number % 3 * 40,
                    WIDTH - 1,
                ]
            )
            (folder / f"{number}-{kind}").write_bytes(
                plan + whole.to_pybytes()[4 : 4 + chunk.total_compressed_size]
            )


if __name__ == "__main__":
    main()
