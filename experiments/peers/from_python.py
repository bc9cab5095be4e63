"""Times the Python wheel: its argsort beside PyTorch's, what a call adds to the library's time, and TPC-H."""

import importlib.util
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import duckdb
import numpy
from suites import REPETITIONS, Data, generate
from tables import HAS_GPU, Bench, Benchmark, Cell, Table, json_lines

UNTIMED_CALLS = 2


def seconds(call: Callable[[], object], repetitions: int) -> float:
    """The median of so many calls, after some that are not timed. Freeing a result is outside its time."""
    samples = []
    for _ in range(UNTIMED_CALLS + repetitions):
        start = time.perf_counter()
        result = call()
        samples.append(time.perf_counter() - start)
        del result
    return statistics.median(samples[UNTIMED_CALLS:])


def line(name: str, ours: float, peer: str, theirs: float) -> list[Cell]:
    return [name, 1e3 * ours, peer, 1e3 * theirs, theirs / ours]


def argsort_by_command(rows: int, devices: str, memory: str) -> float:
    import crosslane

    keys = {"generate": "uniform", "rows": rows, "type": "i64", "memory": memory}
    experiment = {"operator": "sort", "argsort": True, "input": keys, "devices": devices, "flush_l2": False}
    return float(numpy.asarray(crosslane.run(experiment | {"repetitions": 1000, "energy": False})["seconds.median"])[0])


def tensors() -> Iterator[list[Cell]]:
    import crosslane

    few = numpy.random.default_rng(1).integers(0, 1000, 1000)
    ours = seconds(lambda: crosslane.argsort(few), 1000)
    yield line("argsort of 1000 in NumPy", ours, "the library", argsort_by_command(len(few), "auto", "pageable"))
    if not importlib.util.find_spec("torch"):
        yield ["the figures on the GPU need PyTorch", None, None, None, None]
        return
    import torch

    def torch_argsort(keys: Any) -> Any:
        order = torch.argsort(keys, stable=True)
        torch.cuda.synchronize()
        return order

    keys = torch.from_numpy(few).cuda()
    ours = seconds(lambda: crosslane.argsort(keys), 1000)
    yield line("argsort of 1000 on the GPU", ours, "the library", argsort_by_command(len(few), "gpu", "device"))
    keys = torch.from_numpy(numpy.random.default_rng(1).integers(-(2**63), 2**63, 2**27)).cuda()
    assert torch.equal(crosslane.argsort(keys), torch_argsort(keys))
    ours, theirs = (seconds(partial(argsort, keys), 9) for argsort in (crosslane.argsort, torch_argsort))
    yield line("argsort of 2^27 on the GPU", ours, "PyTorch", theirs)


def first_queries(data: Data) -> list[Cell]:
    """Each query in a new session on plain Arrow tables. An earlier session has left its kernels."""
    import crosslane

    tables = {path.stem: duckdb.read_parquet(str(path)).to_arrow_table() for path in data.tables}

    def ours(query: str) -> object:
        return crosslane.Session().sql(query, **tables).to_arrow()

    def theirs(query: str) -> object:
        with duckdb.connect() as database:
            for name, table in tables.items():
                database.register(name, table)
            return database.sql(query).to_arrow_table()

    queries = [path.read_text() for path in data.queries.values()]
    own, other = (sum(seconds(partial(engine, query), 1) for query in queries) for engine in (ours, theirs))
    return line("TPC-H, each as the first query on Arrow tables", own, "DuckDB", other)


def beside_the_command(bench: Bench, data: Data) -> Iterator[list[Cell]]:
    """All include planning. An experiment plans once and runs that plan again, while the others plan each time."""
    import crosslane

    devices, memory = ("gpu", "device") if HAS_GPU else ("cpu", "pageable")
    keys = {"scale": data.scale, "devices": devices, "input": {"memory": memory}, "verify": False}
    scripts = [list(filter(str.strip, path.read_text().split(";"))) for path in data.queries.values()]

    sweep = {"operator": [f"tpch-{name}" for name in data.queries]}
    points = crosslane.run(keys | {"sweep": sweep, "flush_l2": False, "energy": False})
    by_experiment = sum(numpy.asarray(points[column]).sum() for column in ("seconds.median", "setup_seconds.plan"))

    calls = UNTIMED_CALLS + REPETITIONS
    text = ";".join(statement for *views, query in scripts for statement in [*views, *[query] * calls])
    settings = [f"--tpch={data.scale}", f"--set=devices={devices}", f"--set=input.memory={memory}"]
    lines = json_lines([bench.crosslane, "sql", "--json", *settings, "--", text])
    each = [it["seconds"]["median"] + it["setup_seconds"]["plan"] for it in lines]
    by_command = sum(statistics.median(own[UNTIMED_CALLS:]) for own in numpy.reshape(each, (len(scripts), calls)))

    session, ours = crosslane.Session(**keys), 0.0
    for *views, query in scripts:
        for view in views:
            session.sql(view)
        ours += seconds(partial(session.sql, query), REPETITIONS)
    name = f"TPC-H on the {devices.upper()}, with planning"
    yield line(name, ours, "`crosslane sql`", by_command)
    yield line(name, ours, "an experiment", by_experiment)


@dataclass
class FromPython(Benchmark):
    """It needs the wheel to be installed."""

    name: str

    def measure(self, bench: Bench) -> Iterator[Table]:
        data = generate(bench, "tpch", 10)
        rows = [*tensors(), *beside_the_command(bench, data), first_queries(data)]
        yield Table(self.name, ["from Python", "ms", "peer", "its ms", "speed-up"], rows)
