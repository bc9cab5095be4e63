"""Times loading two columns of TPC-H's lineitem from Parquet, beside DuckDB, at two scales.

Usage: loading.py CROSSLANE [SMALL_SCALE LARGE_SCALE]
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb

REPETITIONS = 5
ONCE = "[[experiment]]\ndevices = 'cpu'\nverify = false\nwarmup = 0\nrepetitions = 1\n"

# The table is sorted already, so a sort writes it as it is.
WRITE = """operator = 'sort'
input = {{ tpch = 'lineitem', scale = {scale}, key = 'l_orderkey', values = '*' }}
output = 'lineitem.parquet'"""

# A join with no rows takes neither time nor memory of its own.
LOAD = """operator = 'join'
left = { generate = 'unique', rows = 0, type = 'i64' }
right = { file = 'lineitem.parquet', key = 'l_orderkey', values = ['l_partkey'] }"""


def run(crosslane: str, folder: Path, keys: str, *flags: str) -> tuple[float, int]:
    """The seconds of loading and encoding, and the most resident bytes of the command or its worker."""
    config = folder / "loading.toml"
    config.write_text(ONCE + keys)
    with subprocess.Popen([crosslane, "run", config, "--json", *flags], stdout=subprocess.PIPE) as process:
        setup = json.loads(process.stdout.read() if process.stdout else "")["setup_seconds"]
        return setup["load"] + setup["encode"], os.wait4(process.pid, 0)[2].ru_maxrss << 10


def duckdb_seconds(file: Path) -> float:
    with duckdb.connect() as database:
        start = time.perf_counter()
        database.execute("CREATE TABLE loaded AS SELECT l_orderkey, l_partkey FROM read_parquet(?)", [str(file)])
        return time.perf_counter() - start


def main(crosslane: str, scales: list[str]) -> None:
    print(f"{'scale':>5} {'ms':>8} {'MiB':>8} {'DuckDB ms':>10} {'ours / DuckDB':>14}")
    for scale in scales:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            run(crosslane, folder, WRITE.format(scale=scale))
            # Under --profile no ceiling is measured, whose buffer would count as memory.
            runs = [run(crosslane, folder, LOAD, "--profile") for _ in range(REPETITIONS)]
            ours, memory = (statistics.median(figures) for figures in zip(*runs, strict=True))
            theirs = statistics.median(duckdb_seconds(folder / "lineitem.parquet") for _ in range(REPETITIONS))
            print(f"{scale:>5} {ours * 1e3:8.1f} {memory / 2**20:8.0f} {theirs * 1e3:10.1f} {ours / theirs:14.2f}")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:] or ["1", "10"])
