"""Times loading two columns of TPC-H's lineitem from Parquet, beside DuckDB, at two scales."""

import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import duckdb
from tables import Bench, Benchmark, Cell, Table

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


def figures(crosslane: str, scale: int) -> list[Cell]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run(crosslane, folder, WRITE.format(scale=scale))
        # Under --profile no ceiling is measured, whose buffer would count as memory.
        runs = [run(crosslane, folder, LOAD, "--profile") for _ in range(REPETITIONS)]
        ours, memory = (statistics.median(figures) for figures in zip(*runs, strict=True))
        theirs = statistics.median(duckdb_seconds(folder / "lineitem.parquet") for _ in range(REPETITIONS))
        return [scale, 1e3 * ours, memory / 2**20, 1e3 * theirs]


@dataclass
class Loading(Benchmark):
    name: str

    def measure(self, bench: Bench) -> Iterator[Table]:
        rows = [figures(bench.crosslane, scale) for scale in (1, 10)]
        yield Table(self.name, ["scale", "ms", "peak MiB", "DuckDB's ms"], rows)
