"""Times a user's whole wait for each query of TPC-H: a fresh process that reads Parquet files."""

import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import duckdb
from suites import generate
from tables import Bench, Benchmark, Table


def crosslane_seconds(command: list[str], kernels: Path) -> float:
    start = time.perf_counter()
    subprocess.run(
        command, check=True, stdout=subprocess.DEVNULL, env=os.environ | {"CROSSLANE_CACHE_DIR": str(kernels)}
    )
    return time.perf_counter() - start


def duckdb_seconds(tables: list[Path], query: Path) -> float:
    """From a new connection. Python's own start is left out."""
    start = time.perf_counter()
    with duckdb.connect() as database:
        for path in tables:
            database.read_parquet(str(path)).create_view(path.stem)
        database.execute(query.read_text()).fetchall()
    return time.perf_counter() - start


def empty_cache(folder: Path) -> Path:
    """It has no kernels, but shares the usual one's NVRTC."""
    cache, usual = Path(tempfile.mkdtemp(dir=folder)), Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    (cache / "wheels").symlink_to(Path(os.environ.get("CROSSLANE_CACHE_DIR", usual / "crosslane")) / "wheels")
    return cache


@dataclass
class Waits(Benchmark):
    """`auto` with no kernel cached and with all of them, beside `cpu` and DuckDB."""

    name: str

    def measure(self, bench: Bench) -> Iterator[Table]:
        data, times = generate(bench, "tpch", 10), []
        options = [f"--table={path.stem}={path}" for path in data.tables] + bench.options()
        for query in data.queries.values():
            command, kernels = [bench.crosslane, "sql", f"--file={query}", *options], empty_cache(bench.scratch)
            ours = [crosslane_seconds([*command, f"--set=devices={it}"], kernels) for it in ("auto", "auto", "cpu")]
            times.append([1e3 * seconds for seconds in (*ours, duckdb_seconds(data.tables, query))])
        names = ["`auto`, no kernel cached", "`auto`, kernels cached", "`cpu`", "DuckDB"]
        yield Table(
            f"{self.name}/queries",
            ["ms", *names],
            [[name, *own] for name, own in zip(data.queries, times, strict=True)],
        )
        totals = [sum(column) for column in zip(*times, strict=True)]
        worst = [max(own[column] / own[2] for own in times) for column in range(len(names))]
        rows = list(zip(names, totals, [totals[-1] / total for total in totals], worst, strict=True))
        yield Table(self.name, ["", "ms", "speed-up", "worst query, over `cpu`"], rows)
