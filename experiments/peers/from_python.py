"""Times the Python wheel: its argsort beside PyTorch's, what a call adds to the library's time, and TPC-H."""

import importlib.util
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
import numpy
from suites import Suite


def seconds(call: Callable[[], object], repetitions: int) -> float:
    """The median of so many calls, after two that are not timed. Freeing a result is outside its time."""
    samples = []
    for _ in range(2 + repetitions):
        start = time.perf_counter()
        result = call()
        samples.append(time.perf_counter() - start)
        del result
    return statistics.median(samples[2:])


def line(name: str, ours: float, peer: str, theirs: float) -> str:
    return f"{name:40} {ours * 1e3:10.3f}   {peer:14} {theirs * 1e3:10.3f} {theirs / ours:7.2f}x"


def argsort_by_command(rows: int, devices: str, memory: str) -> float:
    import crosslane

    keys = {"generate": "uniform", "rows": rows, "type": "i64", "memory": memory}
    experiment = {"operator": "sort", "argsort": True, "input": keys, "devices": devices, "flush_l2": False}
    return float(numpy.asarray(crosslane.run(experiment | {"repetitions": 1000})["seconds.median"])[0])


def tensors() -> Iterator[str]:
    import crosslane

    few = numpy.random.default_rng(1).integers(0, 1000, 1000)
    ours = seconds(lambda: crosslane.argsort(few), 1000)
    yield line("argsort of 1000 in NumPy", ours, "the library", argsort_by_command(len(few), "auto", "pageable"))
    if not importlib.util.find_spec("torch"):
        yield "The figures on the GPU are skipped, since PyTorch is not installed."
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


class FromPython(Suite):
    """It needs the wheel to be installed."""

    def compare(self, crosslane: str, settings: list[str]) -> Iterator[str]:
        yield f"\n{self.name:40} {'ms':>10}   {'peer':14} {'ms':>10} {'ratio':>8}"
        yield from tensors()
        with tempfile.TemporaryDirectory() as temporary:
            queries = {name: path.read_text() for name, path in self.generate(crosslane, Path(temporary)).items()}
            yield from self.first_queries(list(Path(temporary).glob("*.parquet")), queries)
        yield self.beside_the_command(queries)

    def first_queries(self, files: list[Path], queries: dict[str, str]) -> Iterator[str]:
        """Each query in a new session on plain Arrow tables. An earlier session has left its kernels."""
        import crosslane

        tables = {path.stem: duckdb.read_parquet(str(path)).to_arrow_table() for path in files}

        def ours(query: str) -> object:
            return crosslane.Session().sql(query, **tables).to_arrow()

        def theirs(query: str) -> object:
            with duckdb.connect() as database:
                for name, table in tables.items():
                    database.register(name, table)
                return database.execute(query).to_arrow_table()

        times = [[seconds(partial(engine, query), 1) for query in queries.values()] for engine in (ours, theirs)]
        for name, own, other in zip([*queries, "all"], *([*each, sum(each)] for each in times), strict=True):
            yield line(f"first query on Arrow, {name}", own, "DuckDB", other)

    def beside_the_command(self, queries: dict[str, str]) -> str:
        """Both include planning."""
        import crosslane

        has_gpu = Path("/dev/nvidiactl").exists()
        devices, memory = ("gpu", "device") if has_gpu else ("cpu", "pageable")
        keys = {"scale": self.scale, "devices": devices, "input": {"memory": memory}, "verify": False}
        points = crosslane.run(keys | {"sweep": {"operator": [f"tpch-{name}" for name in queries]}, "flush_l2": False})
        theirs = sum(numpy.asarray(points[column]).sum() for column in ("seconds.median", "setup_seconds.plan"))
        session, ours = crosslane.Session(**keys), 0.0
        for text in queries.values():
            *views, query = filter(str.strip, text.split(";"))
            for view in views:
                session.sql(view)
            ours += seconds(partial(session.sql, query), 5)
        return line(f"TPC-H on the {devices}", ours, "the command", theirs)


FROM_PYTHON = FromPython("python", 10, setups=())
