"""Times Crosslane and its peers on the same data, and prints them side by side."""

import argparse
import tempfile
from pathlib import Path

from benchmarks import BENCHMARKS
from tables import Bench


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("crosslane", help="the command")
    parser.add_argument("programs", type=Path, help="the folder of the compiled peers")
    parser.add_argument("only", nargs="*", default=["*"], help="patterns of tables, or of config/experiment/devices")
    parser.add_argument("--set", action="append", default=[], help="passed on to the command")
    parser.add_argument("--write", type=Path, metavar="PAGE", help="replace the tables of this page")
    parser.add_argument("--records", type=Path, metavar="FILE", help="add the command's result lines to this file")
    options = parser.parse_intermixed_args()

    with tempfile.TemporaryDirectory() as scratch:
        patterns, settings = tuple(options.only), tuple(options.set)
        bench = Bench(options.crosslane, options.programs, patterns, settings, Path(scratch), options.records)
        wanted = [benchmark for benchmark in BENCHMARKS if benchmark.is_wanted(bench)]
        if not wanted:
            parser.error(f"nothing matches; there are {', '.join(benchmark.name for benchmark in BENCHMARKS)}")
        for benchmark in wanted:
            for table in benchmark.measure(bench):
                print(table, flush=True)
                if options.write:
                    table.replace_in(options.write)


if __name__ == "__main__":
    main()
