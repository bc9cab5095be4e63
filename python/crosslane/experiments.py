"""Experiments, which run in a process of the command's, so that a fault of the GPU cannot end this one."""

import html
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from . import _native
from ._keys import to_json
from .errors import ExecutionError, InputError
from .table import Table

# With -P, a file in the current folder cannot stand in for the package.
COMMAND = [sys.executable, "-P", "-m", "crosslane"]
BAD_INPUT_STATUS = 2


class Page(str):
    """The HTML of `crosslane report`, with its plots."""

    def __repr__(self) -> str:
        return f"<crosslane.Page of {len(self)} characters>"

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles apart from the notebook's.
        return f'<iframe sandbox srcdoc="{html.escape(self)}" style="width: 100%; height: 40em; border: 0"></iframe>'


class Results(Table):
    """A table with a row for each point, and the columns of `results.csv`. `Results(folder)` reads stored ones."""

    page: Page
    """The report on them, which a notebook shows."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._rows, page = _native.results(os.fspath(folder), "Crosslane")
        self.page = Page(page)


class PointsFailedError(ExecutionError):
    """Some points of a run failed, or all were skipped."""

    results: Results
    """All its points. Those that are not "ok" have a `reason`."""


def run(
    config: str | os.PathLike[str] | Mapping[str, object],
    *,
    only: str | None = None,
    settings: Mapping[str, object] | None = None,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    overwrite: bool = False,
) -> Results:
    """Runs the experiments of a TOML file, or of a dict with such a file's keys or one experiment's.

    Paths in a dict are relative to the current folder. `settings` are the command's `--set`, as in
    `{"left.rows": "2^20"}`, and the other options have its names. Without `out`, no folder of results is kept.
    """
    with tempfile.TemporaryDirectory(prefix="crosslane-") as temporary:
        file, folder = Path(temporary, "experiments.toml"), Path(temporary, "results") if out is None else Path(out)
        if isinstance(config, Mapping):
            file.write_text(_experiment_file(config), encoding="utf-8")
        options = [f"--set={key}={_toml_value(value)}" for key, value in (settings or {}).items()]
        options += [f"--only={only}"] * (only is not None) + ["--resume"] * resume + ["--overwrite"] * overwrite
        status, message = _command(
            "run", f"--out={folder}", *options, "--", file if isinstance(config, Mapping) else config
        )
        # The caller has never seen the lines of that file.
        message = re.sub(rf"{re.escape(str(file))}(:\d+)?: ", "", message)
        if status == 0:
            return Results(folder)
        if status == BAD_INPUT_STATUS:
            raise InputError(message)
        if not re.fullmatch(r"\d+ of \d+ points failed|every point was skipped", message):
            raise ExecutionError(message)
        error = PointsFailedError(message)
        error.results = Results(folder)
        raise error


def _experiment_file(config: Mapping[str, object]) -> str:
    keys: dict[str, object] = dict(config) if "experiment" in config else {"experiment": config}
    if isinstance(keys["experiment"], Mapping):
        keys["experiment"] = [keys["experiment"]]
    return _native.experiment_file(to_json(keys | {"folder": Path.cwd() / str(keys.get("folder", ""))}))


def _toml_value(value: object) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_toml_value(key)} = {_toml_value(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_toml_value, value)) + "]"
    return to_json(value)


def _command(*arguments: str | os.PathLike[str]) -> tuple[int, str]:
    """Its exit status and its error. What it says before that, such as its progress, goes to standard error."""
    with subprocess.Popen(
        [*COMMAND, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, encoding="utf-8", errors="replace"
    ) as process:
        assert process.stderr
        error = ""
        try:
            for line in process.stderr:
                if error or line.startswith("error: "):
                    error += line
                else:
                    sys.stderr.write(line)
        except BaseException:
            # The command then saves what it has, so that `resume` can go on from there.
            process.terminate()
            process.wait()
            raise
    return process.returncode, error.removeprefix("error: ").strip() or f"the command ended with {process.returncode}"
