"""Times SUM(right.value) in DuckDB, from its own in-memory tables.

Usage: duckdb_join.py FOLDER KEY_BYTES
"""

import json
import statistics
import sys
import time
from pathlib import Path

import duckdb
import numpy

REPETITIONS = 3
QUERY = 'SELECT sum("right".value) FROM "left" JOIN "right" USING (key)'


def main(folder: Path, key_bytes: int) -> None:
    database = duckdb.connect()
    for side in ["left", "right"]:
        keys, values = (numpy.fromfile(folder / f"{side}.{index}", f"<u{key_bytes}") for index in [0, 1])
        database.register("loaded", {"key": keys, "value": values})
        database.execute(f'CREATE TABLE "{side}" AS FROM loaded')

    samples = []
    for _ in range(1 + REPETITIONS):
        start = time.perf_counter()
        [(total,)] = database.execute(QUERY).fetchall()
        samples.append(time.perf_counter() - start)
    print(json.dumps({"seconds": statistics.median(samples[1:]), "sum": str(total)}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
