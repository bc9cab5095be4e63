"""Times an experiment's query in DuckDB, from its own in-memory tables into a new one.

Usage: duckdb_query.py FOLDER
The folder has the query as query.sql, and the columns that it reads of each table as NAME.parquet.
"""

import json
import statistics
import sys
import time
from pathlib import Path

import duckdb

REPETITIONS = 5


def main(folder: Path) -> None:
    database = duckdb.connect(config={"preserve_insertion_order": False})
    for path in folder.glob("*.parquet"):
        database.read_parquet(str(path)).create(path.stem)

    *earlier, last = database.extract_statements((folder / "query.sql").read_text())
    for statement in earlier:
        database.execute(statement)

    query, samples = last.query, []
    for _ in range(1 + REPETITIONS):
        start = time.perf_counter()
        [(rows,)] = database.execute(f"CREATE TEMPORARY TABLE result AS {query}").fetchall()
        samples.append(time.perf_counter() - start)
        database.execute("DROP TABLE result")
    print(json.dumps({"seconds": statistics.median(samples[1:]), "rows": rows}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
