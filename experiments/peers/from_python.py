"""Times the Python wheel: its argsort beside PyTorch's, what a call adds to the library's time, and TPC-H."""

import importlib.util
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
import numpy
from suites import Data, generate
from tables import Bench, Benchmark, Cell, Table


def seconds(call: Callable[[], object], repetitions: int) -> float:
    """The median of so many calls, after two that are not timed. Freeing a result is outside its time."""
    samples = []
    for _ in range(2 + repetitions):
        start = time.perf_counter()
        result = call()
        samples.append(time.perf_counter() - start)
        del result
    return statistics.median(samples[2:])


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
            return database.execute(query).to_arrow_table()

    queries = [path.read_text() for path in data.queries.values()]
    own, other = (sum(seconds(partial(engine, query), 1) for query in queries) for engine in (ours, theirs))
    return line("TPC-H, each as the first query on Arrow tables", own, "DuckDB", other)


def beside_the_command(data: Data) -> list[Cell]:
    """Both include planning."""
    import crosslane

    devices, memory = ("gpu", "device") if Path("/dev/nvidiactl").exists() else ("cpu", "pageable")
    keys = {"scale": data.scale, "devices": devices, "input": {"memory": memory}, "verify": False}
    sweep = {"operator": [f"tpch-{name}" for name in data.queries]}
    points = crosslane.run(keys | {"sweep": sweep, "flush_l2": False, "energy": False})
    theirs = sum(numpy.asarray(points[column]).sum() for column in ("seconds.median", "setup_seconds.plan"))
    session, ours = crosslane.Session(**keys), 0.0
    for path in data.queries.values():
        *views, query = filter(str.strip, path.read_text().split(";"))
        for view in views:
            session.sql(view)
        ours += seconds(partial(session.sql, query), 5)
    return line(f"TPC-H on the {devices.upper()}, with planning", ours, "the command", theirs)


@dataclass
class FromPython(Benchmark):
    """It needs the wheel to be installed."""

    name: str

    def measure(self, bench: Bench) -> Iterator[Table]:
        data = generate(bench, "tpch", 10)
        rows = [*tensors(), beside_the_command(data), first_queries(data)]
        yield Table(self.name, ["from Python", "ms", "peer", "its ms", "speed-up"], rows)
