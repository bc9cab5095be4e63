"""Benchmarks that are programs in Rust, and print their own table."""

import subprocess
from collections.abc import Iterator
from dataclasses import dataclass

from suites import generate
from tables import HAS_GPU, Bench, Benchmark, Table


def printed_table(name: str, *command: object) -> Table:
    printed = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, text=True, check=True).stdout
    header, _rule, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in printed.splitlines())
    return Table(name, header, rows)


@dataclass
class AgainstTheDriver(Benchmark):
    name: str

    def is_wanted(self, bench: Bench) -> bool:
        return HAS_GPU and bench.wants(self.name)

    def measure(self, bench: Bench) -> Iterator[Table]:
        yield printed_table(self.name, bench.programs / "against_the_driver")


@dataclass
class AgainstBallista(Benchmark):
    name: str

    def is_wanted(self, bench: Bench) -> bool:
        """The cluster is a long build of its own, so this must be asked for by its whole name."""
        return self.name in bench.patterns

    def measure(self, bench: Bench) -> Iterator[Table]:
        data, cluster = generate(bench, "tpch", 10), (bench.programs / "crosslane-cluster").resolve()
        yield printed_table(self.name, bench.programs / "against_ballista", cluster, data.folder, data.scale)
