"""What a benchmark is: something with a name that gives tables for docs/benchmarks.md."""

import json
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

CONFIGS = Path(__file__).resolve().parents[2] / "config"
HAS_GPU = Path("/dev/nvidiactl").exists()

Record = dict[str, Any]
Cell = str | float | None


@dataclass(frozen=True)
class Table:
    """A page has a comment with its name, and then its lines."""

    name: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]

    def __str__(self) -> str:
        lines = [f"| {' | '.join(map(spelled, row))} |" for row in [self.header, *self.rows]]
        return "\n".join([f"<!-- {self.name} -->", lines[0], "|---" * len(self.header) + "|", *lines[1:], ""])

    def replace_in(self, page: Path) -> None:
        pattern = re.escape(f"<!-- {self.name} -->\n") + r"(\|.*\n)*"
        page.write_text(re.sub(pattern, lambda _: str(self), page.read_text()))


def spelled(cell: Cell) -> str:
    """A figure has three significant digits."""
    if cell is None or isinstance(cell, str):
        return cell or ""
    return f"{cell:.0f}" if cell >= 99.95 or isinstance(cell, int) else f"{cell:#.3g}"


@dataclass(frozen=True)
class Bench:
    """The programs to measure, and what the command line has asked for."""

    crosslane: str
    programs: Path
    patterns: tuple[str, ...]
    settings: tuple[str, ...]
    # It lasts for the whole comparison, so that benchmarks can share their data.
    scratch: Path
    records: Path | None

    def wants(self, name: str) -> bool:
        return any(fnmatch(name, pattern) for pattern in self.patterns)

    def options(self, *settings: str) -> list[str]:
        return [f"--set={setting}" for setting in (*settings, *self.settings)]

    def run(self, config: Path, *options: str) -> list[Record]:
        """The result lines of a config. A point that fails ends the comparison."""
        records = json_lines([self.crosslane, "run", str(config), "--json", "--set=energy=false", *options])
        if self.records:
            with self.records.open("a") as file:
                file.writelines(json.dumps(record | {"config": config.stem}) + "\n" for record in records)
        for record in records:
            if record["status"] == "failed":
                sys.exit(f"{config.stem} {record['experiment']} {record['parameters']} failed: {record['reason']}")
        return records


class Benchmark:
    name: str

    def is_wanted(self, bench: Bench) -> bool:
        return bench.wants(self.name)

    def measure(self, bench: Bench) -> Iterator[Table]:
        raise NotImplementedError


def json_lines(command: list[str]) -> list[Record]:
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    if not finished.stdout:
        sys.exit(f"{command[0]} failed: {finished.stderr}")
    return [json.loads(line) for line in finished.stdout.splitlines()]
