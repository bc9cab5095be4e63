"""Which peer does the same work as which experiment."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Peer:
    """A program that takes FOLDER KEY_BYTES and then these arguments, and prints a line of JSON."""

    name: str
    program: str
    arguments: tuple[str, ...] = ()


@dataclass(frozen=True)
class Match:
    """Every point of an experiment under these settings, against each of the peers, if it has any."""

    config: str
    experiment: str
    settings: dict[str, str]
    peers: list[Peer]

    @property
    def name(self) -> str:
        return f"{self.config}/{self.experiment}/{self.settings['devices']}"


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

MATCHES = [
    *(Match("kim-blanas", name, on("gpu", "left", "right"), [HASH_JOIN]) for name in ("kim", "blanas", "kim-wide")),
    *(Match("kim-blanas", name, on("cpu", "left", "right"), [DUCKDB]) for name in ("kim", "blanas")),
    *(Match("joins", name, {"devices": "gpu"}, []) for name in ("plain", "plain-repeated")),
    Match("queries", "kim", {"devices": "gpu"}, []),
    Match("tpch-join", "rows", on("cpu", "left", "right"), [DUCKDB_ROWS]),
    Match("partition", "partition", on("gpu", "input"), [Peer("CUB, 8-bit sort pass", "cub_sort", ("low-byte",))]),
    *(Match("sort", name, on("gpu", "input"), [CUB_SORT]) for name in ("uniform", "skewed", "small")),
    Match("sort", "merge-sort", on("gpu", "input"), [Peer("CUB", "cub_sort", ("merge",))]),
    Match("sort", "from-host", {"devices": "gpu"}, [ROUND_TRIP]),
    Match("sort", "on-cpus", on("cpu", "input"), CPU_SORTS),
    *(
        Match("sets", name, on("gpu", "left", "right"), [Peer(library, "thrust_sets", (name,))])
        for name, library in zip(SETS, ["CUB"] + ["Thrust"] * 4, strict=True)
    ),
    *(Match("sets", name, on("cpu", "left", "right"), [HOST_COPY]) for name in SETS),
    *(Match("by-key", name, on("gpu", "input"), [Peer("CUB", "cub_by_key", (name,))]) for name in BY_KEY),
    *(Match("by-key", name, on("cpu", "input"), [HOST_COPY]) for name in BY_KEY),
    Match("queries", "group", on("gpu", "tables.t"), GPU_GROUPS),
    Match("queries", "group", on("cpu", "tables.t"), [DUCKDB_QUERY]),
    Match("versions", "plan", on("gpu", "input"), [Peer("a chain of CUB calls", "cub_versions", ("plan",))]),
]
