"""Times the experiments of config/, by themselves or beside a peer that gets the very same rows."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tables import CONFIGS, Bench, Benchmark, Cell, Record, Table, json_lines

Figure = Callable[[Record], float | None]


@dataclass(frozen=True)
class Peer:
    """A program that takes FOLDER KEY_BYTES and then these arguments, and prints a line of JSON."""

    name: str
    program: str
    arguments: tuple[str, ...] = ()

    def seconds(self, bench: Bench, data: Path, ours: Record) -> float:
        """Whatever it says of its result must agree with ours."""
        key_bytes = sum(keys.stat().st_size for keys in data.glob("*.0")) // ours["input_rows"]
        script = [sys.executable, str(Path(__file__).with_name(self.program))]
        program = script if self.program.endswith(".py") else [str(bench.programs / self.program)]
        theirs = json_lines([*program, str(data), str(key_bytes), *self.arguments])[0]
        if any(theirs[field] != value for field, value in ours["result"].items() if field in theirs):
            sys.exit(f"{self.name} answers {theirs}, and Crosslane {ours['result']}")
        return float(theirs["seconds"])


@dataclass(frozen=True)
class Match:
    """Every point of an experiment under these settings, against each of the peers, if it has any."""

    config: str
    experiment: str
    settings: dict[str, str] = field(default_factory=dict)
    peers: Sequence[Peer] = ()

    @property
    def name(self) -> str:
        return f"{self.config}/{self.experiment}/{self.settings.get('devices', 'all')}"

    def arguments(self, bench: Bench) -> list[str]:
        return bench.options(*map("=".join, self.settings.items()))

    def run(self, bench: Bench) -> list[Record]:
        return bench.run(CONFIGS / f"{self.config}.toml", "--only", self.experiment, *self.arguments(bench))

    def label(self, bench: Bench, record: Record, *without: str) -> str:
        fixed = {*self.settings, *(setting.partition("=")[0] for setting in bench.settings), "energy", *without}
        swept = " ".join(f"{key}={plain(value)}" for key, value in record["parameters"].items() if key not in fixed)
        return f"{self.experiment} `{swept}`" if swept else self.experiment

    def against_peers(self, bench: Bench, point: int, ours: Record) -> list[tuple[str, float]]:
        with tempfile.TemporaryDirectory() as data:
            export = [bench.crosslane, "export", f"{CONFIGS / self.config}.toml", self.experiment, str(point), data]
            subprocess.run([*export, *self.arguments(bench)], check=True)
            return [(peer.name, peer.seconds(bench, Path(data), ours)) for peer in self.peers]


def plain(value: object) -> str:
    if isinstance(value, dict):
        return ",".join(f"{key}:{plain(inner)}" for key, inner in value.items())
    if isinstance(value, int) and value >= 1024 and value.bit_count() == 1:
        return f"2^{value.bit_length() - 1}"
    return str(value).lower() if isinstance(value, bool) else str(value)


def size(value: Any) -> str:
    """A range gives numbers of bytes, while a list gives them as it was written."""
    if isinstance(value, str):
        return value
    power = min(3, (value.bit_length() - 1) // 10)
    return f"{value / 1024**power:g} {('B', 'KiB', 'MiB', 'GiB')[power]}"


def giga_rows(record: Record) -> float:
    return float(record["input_rows"] / record["seconds"]["median"] / 1e9)


def ceiling_share(record: Record) -> int | None:
    return round(100 * record["ceiling"]["share"]) if record["ceiling"] else None


def scratch(record: Record) -> str | None:
    """As a multiple of the input, whose bytes are not counted under DataFusion."""
    return f"{sum(record['scratch_bytes'].values()) / record['input_bytes']:.2f}" if record["input_bytes"] else None


@dataclass
class Listing(Benchmark):
    """A row for each point and peer."""

    name: str
    matches: Sequence[Match]

    def chosen(self, bench: Bench) -> list[Match]:
        return [match for match in self.matches if bench.wants(self.name) or bench.wants(match.name)]

    def is_wanted(self, bench: Bench) -> bool:
        return bool(self.chosen(bench))

    def measure(self, bench: Bench) -> Iterator[Table]:
        matches = self.chosen(bench)
        rows = [row for match in matches for row in self.rows(bench, match)]
        header = ["work", "ms", "G rows/s", "% of the ceiling", "scratch", "peer", "its ms", "speed-up"]
        columns = len(header) if any(match.peers for match in matches) else header.index("peer")
        # A part of a table must not replace the whole.
        name = self.name if len(matches) == len(self.matches) else f"part of {self.name}"
        yield Table(name, header[:columns], [row[:columns] for row in rows])

    @staticmethod
    def rows(bench: Bench, match: Match) -> Iterator[list[Cell]]:
        for point, ours in enumerate(match.run(bench)):
            if ours["status"] == "skipped":
                yield [match.label(bench, ours), f"skipped: {ours['reason']}", *[None] * 6]
                continue
            label, seconds = match.label(bench, ours), ours["seconds"]["median"]
            own: list[Cell] = [label, 1e3 * seconds, giga_rows(ours), ceiling_share(ours), scratch(ours)]
            for peer, theirs in match.against_peers(bench, point, ours) if match.peers else []:
                yield [*own, peer, 1e3 * theirs, theirs / seconds]
                own = [None] * len(own)
            if not match.peers:
                yield [*own, None, None, None]


@dataclass
class Grid(Benchmark):
    """A column for each value of one swept key, and a row for the other keys and each figure."""

    name: str
    matches: Sequence[Match]
    key: str
    figures: dict[str, Figure]
    heading: Callable[[Any], str] = plain

    def measure(self, bench: Bench) -> Iterator[Table]:
        cells: dict[str, dict[str, Cell]] = {}
        for match in self.matches:
            for record in match.run(bench):
                for name, figure in self.figures.items():
                    value = figure(record) if record["status"] == "ok" else None
                    label = match.label(bench, record, self.key) + (f", {name}" if len(self.figures) > 1 else "")
                    if value is not None:
                        cells.setdefault(label, {})[self.heading(record["parameters"][self.key])] = value
        columns = list(dict.fromkeys(column for row in cells.values() for column in row))
        unit = next(iter(self.figures)) + " " if len(self.figures) == 1 else ""
        rows = [[label, *map(row.get, columns)] for label, row in cells.items()]
        yield Table(self.name, [f"{unit}by `{self.key}`", *columns], rows)
