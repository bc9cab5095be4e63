"""Times whole suites of queries in Crosslane and in DuckDB, and checks that their answers agree."""

import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import duckdb

TPCDS_QUERIES = Path(__file__).resolve().parent / "tpcds"
TPCDS_TABLES = [
    "catalog_sales",
    "customer",
    "customer_address",
    "customer_demographics",
    "date_dim",
    "household_demographics",
    "item",
    "promotion",
    "store",
    "store_returns",
    "store_sales",
    "time_dim",
]
REPETITIONS = 5

Row = tuple[Any, ...]


def are_alike(ours: list[Row], theirs: list[Row]) -> bool:
    """In any order. DuckDB divides decimals as floats, where Crosslane keeps at least six places."""

    def plain(rows: list[Row]) -> list[list[Any]]:
        cells = [[float(cell) if isinstance(cell, int | Decimal) else cell for cell in row] for row in rows]
        return sorted(
            cells,
            key=lambda row: [f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row] + [str(row)],
        )

    def is_close(own: object, other: object) -> bool:
        if isinstance(own, float) and isinstance(other, float):
            return math.isclose(own, other, rel_tol=1e-12, abs_tol=2e-6)
        return own == other

    pairs = zip(plain(ours), plain(theirs), strict=False)
    return len(ours) == len(theirs) and all(all(map(is_close, own, other)) for own, other in pairs)


@dataclass(frozen=True)
class Suite:
    """Crosslane runs the queries on each kind of device, with the tables in that device's memory."""

    benchmark: str
    scale: float
    devices: tuple[str, ...] = ("gpu", "cpu")
    # At a scale that the host cannot hold, DuckDB only gives the answers, from the files.
    fits_host: bool = True

    @property
    def name(self) -> str:
        return f"suites/{self.benchmark}/{self.scale:g}"

    def is_wanted(self, patterns: list[str]) -> bool:
        """One that takes minutes must be asked for by its whole name."""
        return any(fnmatch(self.name, pattern) for pattern in patterns) if self.fits_host else self.name in patterns

    def experiments(self) -> dict[str, str]:
        """The keys that tell each query's experiment apart."""
        if self.benchmark == "tpch":
            return {f"q{number}": f'operator = "tpch-q{number}"' for number in range(1, 23)}
        paths = sorted(TPCDS_QUERIES.glob("*.sql"), key=lambda path: int(path.stem[1:]))
        return {path.stem: f'operator = "sql"\nquery_file = {json.dumps(str(path))}' for path in paths}

    def write_config(self, folder: Path, devices: str) -> Path:
        memory = "device" if devices == "gpu" else "pageable"
        lines = ["[defaults]", f'devices = "{devices}"', 'engine = "crosslane"', "verify = false", "warmup = 2"]
        lines.append(f"repetitions = {REPETITIONS}")
        if self.benchmark == "tpch":
            lines += [f"scale = {self.scale}", f'input.memory = "{memory}"']
        else:
            lines += [f'tables.{name} = {{ file = "{name}.parquet", memory = "{memory}" }}' for name in TPCDS_TABLES]
        for name, keys in self.experiments().items():
            lines += ["[[experiment]]", f'name = "{name}"', keys, f'output = "{devices}-{name}.parquet"']
        config = folder / f"{devices}.toml"
        config.write_text("\n".join(lines))
        return config

    def run_duckdb(self, crosslane: str, config: Path) -> dict[str, tuple[float, list[Row]]]:
        """The seconds and the answer of each query."""
        database, results = duckdb.connect(config={"preserve_insertion_order": False}), {}
        for path in config.parent.glob("*.parquet"):
            table = database.read_parquet(str(path))
            (table.create if self.fits_host else table.create_view)(path.stem)
        for name in self.experiments():
            with tempfile.TemporaryDirectory() as folder:
                subprocess.run([crosslane, "export", config, name, "0", folder, "--only-query"], check=True)
                *earlier, last = database.extract_statements((Path(folder) / "query.sql").read_text())
            for statement in earlier:
                database.execute(statement)
            samples = []
            for _ in range(1 + REPETITIONS * self.fits_host):
                start = time.perf_counter()
                database.execute(f"CREATE OR REPLACE TEMPORARY TABLE result AS {last.query}")
                samples.append(time.perf_counter() - start)
            results[name] = (statistics.median(samples[self.fits_host :]), database.table("result").fetchall())
        database.close()
        return results

    def compare(self, crosslane: str, settings: list[str]) -> Iterator[str]:
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            tables = [] if self.benchmark == "tpch" else ["--tables", ",".join(TPCDS_TABLES)]
            generator = ["tpcgen-cli", self.benchmark, "parquet", "-s", f"{self.scale:g}", "-o", temporary, *tables]
            subprocess.run(generator, check=True, capture_output=True)
            configs = [self.write_config(folder, devices) for devices in self.devices]
            theirs = self.run_duckdb(crosslane, configs[0])
            for devices, config in zip(self.devices, configs, strict=True):
                yield f"\n{self.name + ' on ' + devices:28} {'ms':>9} {'planning':>9} {'DuckDB':>9} {'ratio':>8} {'planned':>8}"
                command = [crosslane, "run", str(config), "--json", *(f"--set={setting}" for setting in settings)]
                records = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False).stdout.splitlines()
                all_times = []
                for (name, (seconds, answer)), ours in zip(theirs.items(), map(json.loads, records), strict=True):
                    if "seconds" not in ours:
                        sys.exit(f"{self.name} {name} did not run on the {devices}: {ours['reason']}")
                    if not are_alike(duckdb.read_parquet(str(folder / f"{devices}-{name}.parquet")).fetchall(), answer):
                        sys.exit(f"{self.name} {name} has another answer on the {devices} than in DuckDB")
                    all_times.append((ours["seconds"]["median"], ours["setup_seconds"]["plan"], seconds))
                    yield line(name, *all_times[-1])
                yield line("all", *map(sum, zip(*all_times, strict=True)))


def line(name: str, running: float, planning: float, theirs: float) -> str:
    times = " ".join(f"{seconds * 1e3:9.2f}" for seconds in (running, planning, theirs))
    return f"{name:28} {times} {theirs / running:7.2f}x {theirs / (running + planning):7.2f}x"


SUITES = [Suite("tpch", 10), Suite("tpcds", 10), Suite("tpch", 100, ("gpu",), fits_host=False)]
