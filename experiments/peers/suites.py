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
class Setup:
    """One way for Crosslane to run a suite."""

    devices: str
    # Where the tables are loaded. Without it, each query reads the Parquet files, and so does DuckDB's.
    memory: str | None
    budget: str | None = None

    @property
    def name(self) -> str:
        return " ".join(filter(None, [self.devices, self.memory or "files", self.budget]))


@dataclass(frozen=True)
class Suite:
    """A benchmark's queries at one scale, in each of some setups."""

    title: str
    scale: float
    setups: tuple[Setup, ...]
    benchmark: str = "tpch"
    # At a scale that the host cannot hold, DuckDB reads the files, and runs each query once.
    fits_host: bool = True

    @property
    def name(self) -> str:
        return f"suites/{self.title}/{self.scale:g}"

    def is_wanted(self, patterns: list[str]) -> bool:
        """One that takes minutes must be asked for by its whole name."""
        return any(fnmatch(self.name, pattern) for pattern in patterns) if self.fits_host else self.name in patterns

    def generate(self, crosslane: str, folder: Path) -> dict[str, Path]:
        """Writes the tables as Parquet files, and gives the file of each query."""
        tables = [] if self.benchmark == "tpch" else ["--tables", ",".join(TPCDS_TABLES)]
        generator = ["tpcgen-cli", self.benchmark, "parquet", "-s", f"{self.scale:g}", "-o", str(folder), *tables]
        subprocess.run(generator, check=True, capture_output=True)
        if self.benchmark == "tpcds":
            return {path.stem: path for path in sorted(TPCDS_QUERIES.glob("*.sql"), key=lambda it: int(it.stem[1:]))}
        names, config = [f"q{number}" for number in range(1, 23)], folder / "queries.toml"
        experiment = '[[experiment]]\nname = "{0}"\noperator = "tpch-{0}"\nscale = {1}\n'
        config.write_text("".join(experiment.format(name, self.scale) for name in names))
        for name in names:
            (folder / name).mkdir()
            subprocess.run([crosslane, "export", config, name, "0", folder / name, "--only-query"], check=True)
        return {name: folder / name / "query.sql" for name in names}

    def write_config(self, folder: Path, queries: dict[str, Path], setup: Setup) -> Path:
        lines = ["[defaults]", f'devices = "{setup.devices}"', 'engine = "crosslane"', "verify = false", "warmup = 2"]
        lines.append(f"repetitions = {REPETITIONS}")
        lines += [f'gpu_memory = "{setup.budget}"'] if setup.budget else []
        is_generated = self.benchmark == "tpch" and setup.memory
        if is_generated:
            lines += [f"scale = {self.scale}", f'input.memory = "{setup.memory}"']
        else:
            placement = f', memory = "{setup.memory}"' if setup.memory else ""
            lines += [f'tables.{it.stem} = {{ file = "{it.name}"{placement} }}' for it in folder.glob("*.parquet")]
            lines += [] if setup.memory else ["load = false"]
        for name, path in queries.items():
            lines += ["[[experiment]]", f'name = "{name}"', f'output = "answers/{name}.parquet"']
            lines += [f'operator = "tpch-{name}"'] if is_generated else ['operator = "sql"', f"query_file = '{path}'"]
        config = folder / "suite.toml"
        config.write_text("\n".join(lines))
        return config

    def run_duckdb(self, folder: Path, queries: dict[str, Path]) -> dict[str, tuple[float, list[Row]]]:
        """The seconds and the answer of each query."""
        database, results = duckdb.connect(config={"preserve_insertion_order": False}), {}
        is_loaded, start = self.fits_host and self.setups[0].memory, time.perf_counter()
        for path in folder.glob("*.parquet"):
            table = database.read_parquet(str(path))
            (table.create if is_loaded else table.create_view)(path.stem)
        if is_loaded:
            print(f"\nDuckDB loads {self.name} from Parquet in {time.perf_counter() - start:.1f} s")
        for name, path in queries.items():
            *earlier, last = database.extract_statements(path.read_text())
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
            queries = self.generate(crosslane, folder)
            theirs = self.run_duckdb(folder, queries)
            (folder / "answers").mkdir()
            for setup in self.setups:
                title = f"{self.name} {setup.name}"
                yield f"\n{title:40} {'ms':>9} {'planning':>9} {'DuckDB':>9} {'ratio':>8} {'planned':>8} {'link MB':>9}"
                command = [crosslane, "run", str(self.write_config(folder, queries, setup)), "--json", "--overwrite"]
                command += [f"--set={setting}" for setting in settings]
                output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False).stdout
                records, figures = [json.loads(record) for record in output.splitlines()], []
                for (name, (seconds, answer)), ours in zip(theirs.items(), records, strict=True):
                    if "seconds" not in ours:
                        sys.exit(f"{name} did not run in {title}: {ours['reason']}")
                    if not are_alike(duckdb.read_parquet(f"{folder}/answers/{name}.parquet").fetchall(), answer):
                        sys.exit(f"{name} has another answer in {title} than in DuckDB")
                    figures.append(
                        (ours["seconds"]["median"], ours["setup_seconds"]["plan"], seconds, ours["link_bytes"])
                    )
                    yield line(name, *figures[-1])
                yield line("all", *map(sum, zip(*figures, strict=True)))
                load, encode = (sum(ours["setup_seconds"][step] for ours in records) for step in ("load", "encode"))
                yield f"Crosslane reads or generates the columns in {load:.1f} s, and encodes them in {encode:.1f} s"


def line(name: str, running: float, planning: float, theirs: float, link_bytes: float) -> str:
    times = " ".join(f"{seconds * 1e3:9.2f}" for seconds in (running, planning, theirs))
    return f"{name:40} {times} {theirs / running:7.2f}x {theirs / (running + planning):7.2f}x {link_bytes / 1e6:9.0f}"


AT_HOME = (Setup("gpu", "device"), Setup("cpu", "pageable"))
FROM_HOST = (
    Setup("cpu+gpu", "pinned"),
    Setup("gpu", "pinned"),
    Setup("cpu+gpu", "pageable"),
    Setup("cpu+gpu", "pinned", "256 MiB"),
)
CHOICES = tuple(Setup(devices, "pinned") for devices in ("cpu", "gpu", "cpu+gpu", "auto"))

SUITES = [
    Suite("tpch", 10, AT_HOME),
    Suite("tpcds", 10, AT_HOME, benchmark="tpcds"),
    Suite("host", 10, FROM_HOST),
    Suite("parquet", 10, (Setup("auto", None), Setup("cpu", None))),
    *(Suite("auto", scale, CHOICES) for scale in (0.1, 1, 10)),
    Suite("tpch", 100, AT_HOME[:1], fits_host=False),
    Suite("host", 100, (Setup("cpu+gpu", "pinned", "8 GiB"),), fits_host=False),
]
