"""Times a join in DuckDB, from its own in-memory tables: SUM(right.value), or the rows into a new table.

Usage: duckdb_join.py FOLDER KEY_BYTES [rows]
"""

import json
import statistics
import sys
import time
from pathlib import Path

import duckdb
import numpy

REPETITIONS = 3
JOIN = 'FROM "left" JOIN "right" USING (key)'
QUERIES = {
    "sum": f'SELECT sum("right".value) {JOIN}',
    "rows": f'CREATE TEMPORARY TABLE joined AS SELECT key, "left".value, "right".value {JOIN}',
}


def main(folder: Path, key_bytes: int, result: str) -> None:
    database = duckdb.connect(config={"preserve_insertion_order": False})
    for side in ["left", "right"]:
        keys, values = (numpy.fromfile(folder / f"{side}.{index}", f"<u{key_bytes}") for index in [0, 1])
        database.register("loaded", {"key": keys, "value": values})
        database.execute(f'CREATE TABLE "{side}" AS FROM loaded')

    samples = []
    for _ in range(1 + REPETITIONS):
        start = time.perf_counter()
        [(total,)] = database.execute(QUERIES[result]).fetchall()
        samples.append(time.perf_counter() - start)
        database.execute("DROP TABLE IF EXISTS joined")
    print(json.dumps({"seconds": statistics.median(samples[1:]), result: str(total) if result == "sum" else total}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3] if len(sys.argv) > 3 else "sum")
