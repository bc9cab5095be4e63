"""Times Crosslane and its peers on the same data, and prints them side by side."""

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
CONFIGS = HERE.parent.parent / "config"


@dataclass(frozen=True)
class Match:
    """One experiment of a config, and the peer that does the same work."""

    config: str
    experiment: str
    devices: str
    peer: str
    key_bytes: int = 4

    def settings(self, memory: str, extra: list[str]) -> list[str]:
        sources = ["input"] if self.experiment == "partition" else ["left", "right"]
        settings = [f"devices={self.devices}", *(f"{source}.memory={memory}" for source in sources), *extra]
        return [f"--set={setting}" for setting in settings]

    def peer_command(self, programs: Path, data: str) -> list[str]:
        return {
            "CUB, 8-bit sort pass": [str(programs / "cub_sort_pass"), data],
            "plain GPU hash join": [str(programs / "hash_join"), data, str(self.key_bytes)],
            "DuckDB": [sys.executable, str(HERE / "duckdb_join.py"), data, str(self.key_bytes)],
        }[self.peer]


MATCHES = [
    Match("kim-blanas.toml", "kim", "gpu", "plain GPU hash join"),
    Match("kim-blanas.toml", "blanas", "gpu", "plain GPU hash join"),
    Match("kim-blanas.toml", "kim-wide", "gpu", "plain GPU hash join", key_bytes=8),
    Match("partition.toml", "partition", "gpu", "CUB, 8-bit sort pass"),
    Match("kim-blanas.toml", "kim", "cpu", "DuckDB"),
    Match("kim-blanas.toml", "blanas", "cpu", "DuckDB"),
]


def first_json_line(command: list[str]) -> dict[str, Any]:
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    if not finished.stdout:
        sys.exit(f"{command[0]} failed: {finished.stderr}")
    record: dict[str, Any] = json.loads(finished.stdout.splitlines()[0])
    return record


def compare(match: Match, crosslane: str, programs: Path, extra: list[str]) -> str:
    config = str(CONFIGS / match.config)
    settings = match.settings("device" if match.devices == "gpu" else "pageable", extra)
    ours = first_json_line([crosslane, "run", config, "--only", match.experiment, "--json", *settings])
    label = f"{match.experiment:10} {match.devices:4}"
    if ours["status"] == "skipped":
        return f"{label} skipped: {ours['reason']}"
    if ours["status"] == "failed":
        sys.exit(f"{label} failed: {ours['reason']}")

    with tempfile.TemporaryDirectory() as data:
        export = [crosslane, "export", config, match.experiment, data, *match.settings("pageable", extra)]
        subprocess.run(export, check=True)
        theirs = first_json_line(match.peer_command(programs, data))
    if theirs.get("sum") != ours["result"].get("sum"):
        sys.exit(f"{label} {match.peer} answers {theirs.get('sum')}, and Crosslane {ours['result']}")

    times = [ours["seconds"]["median"], theirs["seconds"]]
    figures = [f"{seconds * 1e3:9.2f} {ours['input_rows'] / seconds / 1e9:8.2f}" for seconds in times]
    return f"{label} {figures[0]}   {match.peer:21} {figures[1]} {times[1] / times[0]:7.2f}x"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("crosslane", help="the command")
    parser.add_argument("programs", type=Path, help="the folder of the compiled CUDA peers")
    parser.add_argument("--only", help="compare only the experiment of this name")
    parser.add_argument("--set", action="append", default=[], help="passed on to the command")
    options = parser.parse_args()

    print(f"{'':15} {'ms':>9} {'G rows/s':>8}   {'peer':21} {'ms':>9} {'G rows/s':>8} {'ratio':>8}")
    for match in MATCHES:
        if options.only in (None, match.experiment):
            print(compare(match, options.crosslane, options.programs, options.set), flush=True)


if __name__ == "__main__":
    main()
