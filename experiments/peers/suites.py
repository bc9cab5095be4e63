"""Times whole suites of queries in Crosslane and in DuckDB, and checks that their answers agree."""

import math
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import Any

import duckdb
from tables import Bench, Benchmark, Cell, Record, Table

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
MOST_LOADED_SCALE = 30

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
        return ", ".join(filter(None, [self.devices, self.memory or "files", self.budget]))


@dataclass(frozen=True)
class Data:
    """A benchmark's tables as Parquet files, and the file of each query."""

    benchmark: str
    scale: float
    folder: Path

    @property
    def tables(self) -> list[Path]:
        return sorted(self.folder.glob("*.parquet"))

    @property
    def queries(self) -> dict[str, Path]:
        if self.benchmark == "tpcds":
            return {path.stem: path for path in sorted(TPCDS_QUERIES.glob("*.sql"), key=lambda it: int(it.stem[1:]))}
        return {f"q{number}": self.folder / f"q{number}" / "query.sql" for number in range(1, 23)}

    @property
    def fits_host(self) -> bool:
        """At a scale that the host cannot hold, DuckDB reads the files, and runs each query once."""
        return self.scale <= MOST_LOADED_SCALE


@cache
def generate(bench: Bench, benchmark: str, scale: float) -> Data:
    data = Data(benchmark, scale, bench.scratch / f"{benchmark}-{scale:g}")
    (data.folder / "answers").mkdir(parents=True)
    tables = [] if benchmark == "tpch" else ["--tables", ",".join(TPCDS_TABLES)]
    generator = ["tpcgen-cli", benchmark, "parquet", "-s", f"{scale:g}", "-o", str(data.folder), *tables]
    subprocess.run(generator, check=True, capture_output=True)
    config = data.folder / "query.toml"
    for name, path in data.queries.items() if benchmark == "tpch" else []:
        config.write_text(f'[[experiment]]\nname = "{name}"\noperator = "tpch-{name}"\nscale = {scale}\n')
        path.parent.mkdir()
        subprocess.run([bench.crosslane, "export", config, name, "0", path.parent, "--only-query"], check=True)
    return data


@dataclass(frozen=True)
class Baseline:
    """How DuckDB did."""

    loading_seconds: float | None
    seconds: dict[str, float]
    answers: dict[str, list[Row]]


@cache
def run_duckdb(data: Data, is_loaded: bool) -> Baseline:
    with duckdb.connect(config={"preserve_insertion_order": False}) as database:
        start = time.perf_counter()
        for path in data.tables:
            table = database.read_parquet(str(path))
            (table.create if is_loaded else table.create_view)(path.stem)
        baseline = Baseline(time.perf_counter() - start if is_loaded else None, {}, {})
        for name, path in data.queries.items():
            *earlier, last = database.extract_statements(path.read_text())
            for statement in earlier:
                database.execute(statement)
            samples = []
            for _ in range(1 + REPETITIONS * data.fits_host):
                start = time.perf_counter()
                database.execute(f"CREATE OR REPLACE TEMPORARY TABLE result AS {last.query}")
                samples.append(time.perf_counter() - start)
            baseline.seconds[name] = statistics.median(samples[data.fits_host :])
            baseline.answers[name] = database.table("result").fetchall()
    return baseline


def write_config(data: Data, setup: Setup) -> Path:
    lines = ["[defaults]", f'devices = "{setup.devices}"', 'engine = "crosslane"', "verify = false"]
    lines += ["warmup = 2", f"repetitions = {REPETITIONS}"] if data.fits_host else ["repetitions = 3"]
    lines += [f'gpu_memory = "{setup.budget}"'] if setup.budget else []
    is_generated = data.benchmark == "tpch" and setup.memory
    if is_generated:
        lines += [f"scale = {data.scale}", f'input.memory = "{setup.memory}"']
    else:
        placement = f', memory = "{setup.memory}"' if setup.memory else ""
        lines += [f'tables.{it.stem} = {{ file = "{it.name}"{placement} }}' for it in data.tables]
        lines += [] if setup.memory else ["load = false"]
    for name, path in data.queries.items():
        lines += ["[[experiment]]", f'name = "{name}"', f'output = "answers/{name}.parquet"']
        lines += [f'operator = "tpch-{name}"'] if is_generated else ['operator = "sql"', f"query_file = '{path}'"]
    config = data.folder / f"{data.benchmark} {data.scale:g} {setup.name}.toml"
    config.write_text("\n".join(lines))
    return config


@cache
def run_crosslane(bench: Bench, data: Data, setup: Setup) -> tuple[list[Record], Baseline]:
    """Each query's result line, with DuckDB's figures on tables that lie likewise. The answers must agree."""
    baseline = run_duckdb(data, data.fits_host and setup.memory is not None)
    records = bench.run(write_config(data, setup), "--overwrite", *bench.options())
    for (name, answer), ours in zip(baseline.answers.items(), records, strict=True):
        if ours["status"] != "ok":
            sys.exit(f"{name} did not run with {setup.name}: {ours['reason']}")
        if not are_alike(duckdb.read_parquet(f"{data.folder}/answers/{name}.parquet").fetchall(), answer):
            sys.exit(f"{name} has another answer with {setup.name} than in DuckDB")
    return records, baseline


def milliseconds(records: list[Record]) -> list[float]:
    return [1e3 * record["seconds"]["median"] for record in records]


@dataclass
class Suite(Benchmark):
    """A benchmark's queries at one scale, in each of some setups."""

    title: str
    scale: float
    setups: tuple[Setup, ...]
    benchmark: str = "tpch"

    def __post_init__(self) -> None:
        self.name = f"suites/{self.title}/{self.scale:g}"

    def is_wanted(self, bench: Bench) -> bool:
        """One that takes minutes must be asked for by its whole name."""
        return bench.wants(self.name) if self.scale <= MOST_LOADED_SCALE else self.name in bench.patterns

    def measure(self, bench: Bench) -> Iterator[Table]:
        data = generate(bench, self.benchmark, self.scale)
        runs = [run_crosslane(bench, data, setup) for setup in self.setups]
        names, baseline = [setup.name for setup in self.setups], runs[0][1]
        theirs = [1e3 * seconds for seconds in baseline.seconds.values()]
        columns = [milliseconds(records) for records, _ in runs]
        yield Table(
            f"{self.name}/queries", ["ms", *names, "DuckDB"], list(zip(data.queries, *columns, theirs, strict=True))
        )

        def totals(records: list[Record]) -> list[Cell]:
            ours = milliseconds(records)
            planning, loading, encoding = (
                sum(it["setup_seconds"][step] for it in records) for step in ("plan", "load", "encode")
            )
            speed_ups = [sum(theirs) / sum(ours), sum(theirs) / (sum(ours) + 1e3 * planning)]
            least = min(other / own for own, other in zip(ours, theirs, strict=True))
            return [
                sum(ours),
                1e3 * planning,
                *speed_ups,
                least,
                sum(it["link_bytes"] for it in records) / 1e9,
                loading,
                encoding,
            ]

        header = [
            "",
            "ms",
            "planning ms",
            "speed-up",
            "with planning",
            "least of a query",
            "link GB",
            "loading s",
            "encoding s",
        ]
        rows: list[list[Cell]] = [[name, *totals(records)] for name, (records, _) in zip(names, runs, strict=True)]
        yield Table(self.name, header, [*rows, ["DuckDB", sum(theirs), *[None] * 5, baseline.loading_seconds, None]])


@dataclass
class Choices(Benchmark):
    """TPC-H from pinned memory under `auto`, beside the best of the explicit choices for each query."""

    name: str

    def measure(self, bench: Bench) -> Iterator[Table]:
        choices = ("cpu", "gpu", "cpu+gpu", "auto")
        rows: list[list[Cell]] = []
        for scale in (0.1, 1, 10):
            data = generate(bench, "tpch", scale)
            times = [milliseconds(run_crosslane(bench, data, Setup(devices, "pinned"))[0]) for devices in choices]
            pairs = [(auto, min(explicit)) for *explicit, auto in zip(*times, strict=True)]
            slow = sum(auto > max(1.15 * best, best + 1) for auto, best in pairs)
            rows.append([f"{scale:g}", *map(sum, times), sum(best for _, best in pairs), slow])
        header = ["ms at scale", *(f"`{it}`" for it in choices), "each query's best", "slow queries"]
        yield Table(self.name, header, rows)


AT_HOME = (Setup("gpu", "device"), Setup("cpu", "pageable"))
FROM_HOST = (
    Setup("cpu+gpu", "pinned"),
    Setup("gpu", "pinned"),
    Setup("cpu+gpu", "pageable"),
    Setup("cpu+gpu", "pinned", "256 MiB"),
)

SUITES: list[Benchmark] = [
    Suite("tpch", 10, AT_HOME),
    Suite("tpcds", 10, AT_HOME, benchmark="tpcds"),
    Suite("host", 10, FROM_HOST),
    Suite("parquet", 10, (Setup("auto", None),)),
    Choices("suites/auto"),
    Suite("tpch", 100, AT_HOME[:1]),
    Suite("host", 100, (Setup("cpu+gpu", "pinned", "8 GiB"),)),
]
