"""The tables of docs/benchmarks.md, and which peer does the same work as which experiment."""

from from_python import FromPython
from loading import Loading
from printed import AgainstBallista, AgainstTheDriver
from suites import SUITES
from sweeps import Figure, Grid, Listing, Match, Peer, ceiling_share, giga_rows, size
from tables import Benchmark, Record
from waits import Waits


def on(devices: str, *sources: str) -> dict[str, str]:
    memory = "device" if devices == "gpu" else "pageable"
    return {"devices": devices} | {f"{source}.memory": memory for source in sources}


HASH_JOIN = Peer("plain GPU hash join", "hash_join")
DUCKDB = Peer("DuckDB", "duckdb_join.py")
DUCKDB_ROWS = Peer("DuckDB", "duckdb_join.py", ("rows",))
DUCKDB_QUERY = Peer("DuckDB", "duckdb_query.py")
GPU_GROUPS = [Peer("one table, atomics", "gpu_group", ("table",)), Peer("CUB sort and reduce", "gpu_group", ("sort",))]
CUB_SORT = Peer("CUB", "cub_sort", ("radix",))
ROUND_TRIP = Peer("copy in, copy out", "round_trip")
HOST_COPY = Peer("copy of the input", "cpu_peers", ("copy",))
CPU_SORTS = [Peer(name, "cpu_peers", (name,)) for name in ("rdst", "voracious")]

SETS = ("merge", "intersection", "union", "difference", "symmetric-difference")
BY_KEY = ("unique-by-key", "reduce-by-key", "scan-by-key")

JOINS = ("methods", "results", "kinds", "skew", "heavy-key", "repeated-keys", "odd-size", "match-rate", "table")
SHARED_JOINS = ("kim", "kim-sparse", "kim-keys", "blanas", "small-build")


def result(field: str, unit: float) -> Figure:
    return lambda record: record["result"][field] / unit if field in record["result"] else None


def serial(record: Record) -> float | None:
    """The reference is the same for every device, so it stands beside the CPUs alone."""
    return result("serial_transactions_per_second", 1e6)(record) if record["devices"] == "cpu" else None


GPU = {"devices": "gpu"}
ROWS: dict[str, Figure] = {"G rows/s": giga_rows}
ROWS_AND_SHARE: dict[str, Figure] = ROWS | {"% of the ceiling": ceiling_share}
TIME: dict[str, Figure] = {"ms": lambda record: 1e3 * record["seconds"]["median"]}
TRANSACTIONS: dict[str, Figure] = {"M/s": result("transactions_per_second", 1e6)}
AND_SERIAL: dict[str, Figure] = TRANSACTIONS | {"serial M/s": serial}

BENCHMARKS: list[Benchmark] = [
    *SUITES,
    Waits("suites/waits/10"),
    FromPython("suites/python/10"),
    Listing(
        "queries/gpu",
        [
            Match("queries", "group", on("gpu", "tables.t"), GPU_GROUPS),
            *(Match("queries", name, GPU) for name in ("kim", "order", "top-k")),
        ],
    ),
    Listing("queries/cpu", [Match("queries", "group", on("cpu", "tables.t"), [DUCKDB_QUERY])]),
    Listing(
        "joins/gpu",
        [
            *(
                Match("kim-blanas", name, on("gpu", "left", "right"), [HASH_JOIN])
                for name in ("kim", "blanas", "kim-wide")
            ),
            Match("kim-blanas", "kim-sparse", on("gpu", "left", "right")),
            Match(
                "partition", "partition", on("gpu", "input"), [Peer("CUB, 8-bit sort pass", "cub_sort", ("low-byte",))]
            ),
        ],
    ),
    Listing(
        "joins/cpu",
        [
            *(Match("kim-blanas", name, on("cpu", "left", "right"), [DUCKDB]) for name in ("kim", "blanas")),
            Match("kim-blanas", "kim-sparse", on("cpu", "left", "right")),
            Match("tpch-join", "rows", on("cpu", "left", "right"), [DUCKDB_ROWS]),
        ],
    ),
    Listing("joins/rows", [Match("joins", name, GPU) for name in ("plain", "plain-repeated")]),
    Listing("joins/variants", [Match("joins", name, GPU) for name in JOINS]),
    Grid("joins/sizes", [Match("joins", "size")], "left.rows", ROWS),
    Grid("joins/shared", [Match("sharing", name) for name in SHARED_JOINS], "devices", ROWS_AND_SHARE),
    Grid("joins/auto", [Match("auto", "by-size")], "devices", TIME),
    Grid("joins/pageable", [Match("sharing", "pageable")], "devices", TIME),
    Grid("joins/budget", [Match("out-of-core", "budget")], "gpu_memory", ROWS_AND_SHARE, size),
    Listing(
        "sorted/gpu",
        [
            *(Match("sort", name, on("gpu", "input"), [CUB_SORT]) for name in ("uniform", "skewed", "small")),
            Match("sort", "merge-sort", on("gpu", "input"), [Peer("CUB", "cub_sort", ("merge",))]),
            Match("sort", "from-host", GPU, [ROUND_TRIP]),
            *(
                Match("sets", name, on("gpu", "left", "right"), [Peer(library, "thrust_sets", (name,))])
                for name, library in zip(SETS, ["CUB"] + ["Thrust"] * 4, strict=True)
            ),
            *(Match("by-key", name, on("gpu", "input"), [Peer("CUB", "cub_by_key", (name,))]) for name in BY_KEY),
        ],
    ),
    Grid("sorted/sums", [Match("by-key", "sums", on("gpu", "input"))], "op", TIME),
    Listing(
        "sorted/cpu",
        [
            Match("sort", "on-cpus", on("cpu", "input"), CPU_SORTS),
            *(Match("sets", name, on("cpu", "left", "right"), [HOST_COPY]) for name in SETS),
            *(Match("by-key", name, on("cpu", "input"), [HOST_COPY]) for name in BY_KEY),
        ],
    ),
    Grid("transactions/tpcc", [Match("tpcc", "gpu"), Match("tpcc", "cpu")], "warehouses", AND_SERIAL),
    Grid("transactions/skew", [Match("ycsb", "skew"), Match("ycsb", "on-cpus")], "theta", AND_SERIAL),
    Grid("transactions/workloads", [Match("ycsb", "workloads")], "workload", TRANSACTIONS),
    Listing(
        "transactions/plans",
        [Match("versions", "plan", on("gpu", "input"), [Peer("a chain of CUB calls", "cub_versions", ("plan",))])],
    ),
    Loading("loading"),
    Grid(
        "memory/bandwidth",
        [Match("bandwidth", name) for name in ("gpu-memory", "link")],
        "access",
        {"GB/s": result("bytes_per_second", 1e9)},
    ),
    Grid(
        "memory/latency",
        [Match("latency", name) for name in ("cpu", "gpu", "gpu-to-host")],
        "bytes",
        {"ns": result("nanoseconds", 1)},
        size,
    ),
    AgainstTheDriver("runtime"),
    AgainstBallista("cluster"),
]
