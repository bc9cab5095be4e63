"""Times a user's whole wait for each query of TPC-H: a fresh process that reads Parquet files."""

import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import duckdb
from suites import Suite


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


class Waits(Suite):
    """`auto` with no kernel cached and with all of them, beside `cpu` and DuckDB."""

    def compare(self, crosslane: str, settings: list[str]) -> Iterator[str]:
        with tempfile.TemporaryDirectory() as temporary:
            folder, figures = Path(temporary), []
            queries, tables = self.generate(crosslane, folder), list(folder.glob("*.parquet"))
            options = [f"--table={path.stem}={path}" for path in tables] + [f"--set={it}" for it in settings]
            yield f"\n{self.name + ', in ms':40} {'first':>9} {'again':>9} {'cpu':>9} {'DuckDB':>9} {'ratio':>8}"
            for name, query in queries.items():
                command, kernels = [crosslane, "sql", f"--file={query}", *options], empty_cache(folder)
                ours = [crosslane_seconds([*command, f"--set=devices={it}"], kernels) for it in ("auto", "auto", "cpu")]
                figures.append([*ours, duckdb_seconds(tables, query)])
                yield line(name, figures[-1])
            yield line("all", [sum(column) for column in zip(*figures, strict=True)])


def line(name: str, seconds: list[float]) -> str:
    return f"{name:40} {' '.join(f'{each * 1e3:9.0f}' for each in seconds)} {seconds[3] / seconds[1]:7.2f}x"


WAITS = Waits("waits", 10, setups=())
