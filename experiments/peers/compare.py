"""Times Crosslane and its peers on the same data, and prints them side by side."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from from_python import FROM_PYTHON
from matches import MATCHES, Match, Peer
from suites import SUITES
from waits import WAITS

HERE = Path(__file__).resolve().parent
CONFIGS = HERE.parent.parent / "config"

Record = dict[str, Any]


def json_lines(command: list[str]) -> list[Record]:
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    if not finished.stdout:
        sys.exit(f"{command[0]} failed: {finished.stderr}")
    return [json.loads(line) for line in finished.stdout.splitlines()]


def run_peer(peer: Peer, programs: Path, data: Path, ours: Record) -> float:
    """The peer's seconds, if whatever it says of its result agrees with ours."""
    key_bytes = sum(keys.stat().st_size for keys in data.glob("*.0")) // ours["input_rows"]
    is_script = peer.program.endswith(".py")
    program = [sys.executable, str(HERE / peer.program)] if is_script else [str(programs / peer.program)]
    theirs = json_lines([*program, str(data), str(key_bytes), *peer.arguments])[0]
    if any(theirs[field] != value for field, value in ours["result"].items() if field in theirs):
        sys.exit(f"{peer.name} answers {theirs}, and Crosslane {ours['result']}")
    return float(theirs["seconds"])


def figures(seconds: float, ours: Record) -> str:
    return f"{seconds * 1e3:9.3f} {ours['input_rows'] / seconds / 1e9:8.2f}"


def ceiling(record: Record) -> str:
    found = record.get("ceiling")
    return f"{found['share']:.0%} of {found['name']}" if found else ""


def compare(match: Match, crosslane: str, programs: Path, extra: list[str]) -> Iterator[str]:
    config = str(CONFIGS / f"{match.config}.toml")
    settings = [f"--set={setting}" for setting in [*map("=".join, match.settings.items()), *extra]]
    records = json_lines([crosslane, "run", config, "--only", match.experiment, "--json", *settings])
    for point, ours in enumerate(records):
        swept = [str(value) for key, value in ours["parameters"].items() if key not in match.settings]
        label = " ".join([match.name, *swept])
        if ours["status"] == "failed":
            sys.exit(f"{label} failed: {ours['reason']}")
        if ours["status"] == "skipped":
            yield f"{label} skipped: {ours['reason']}"
            continue

        if not match.peers:
            yield f"{label:44} {figures(ours['seconds']['median'], ours)}{'':55}{ceiling(ours)}"
            continue

        with tempfile.TemporaryDirectory() as data:
            subprocess.run([crosslane, "export", config, match.experiment, str(point), data, *settings], check=True)
            for peer in match.peers:
                times = [ours["seconds"]["median"], run_peer(peer, programs, Path(data), ours)]
                own, theirs = (figures(seconds, ours) for seconds in times)
                ratio = f"{times[1] / times[0]:7.2f}x"
                yield f"{label:44} {own}   {peer.name:21} {theirs} {ratio}   {ceiling(ours)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("crosslane", help="the command")
    parser.add_argument("programs", type=Path, help="the folder of the compiled peers")
    parser.add_argument("only", nargs="*", default=["*"], help="patterns of config/experiment/devices, such as sort/*")
    parser.add_argument("--set", action="append", default=[], help="passed on to the command")
    options = parser.parse_intermixed_args()

    matches = [match for match in MATCHES if any(fnmatch(match.name, pattern) for pattern in options.only)]
    suites = [suite for suite in [*SUITES, WAITS, FROM_PYTHON] if suite.is_wanted(options.only)]
    if not matches and not suites:
        names = [match.name for match in MATCHES] + [suite.name for suite in [*SUITES, WAITS, FROM_PYTHON]]
        parser.error(f"nothing matches; there are {', '.join(names)}")
    print(f"{'':44} {'ms':>9} {'G rows/s':>8}   {'peer':21} {'ms':>9} {'G rows/s':>8} {'ratio':>8}   ceiling")
    for match in matches:
        for line in compare(match, options.crosslane, options.programs, options.set):
            print(line, flush=True)
    for suite in suites:
        for line in suite.compare(options.crosslane, options.set):
            print(line, flush=True)


if __name__ == "__main__":
    main()
