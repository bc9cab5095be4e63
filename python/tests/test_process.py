"""The GIL, Ctrl-C, forks and the installed wheel."""

import json
import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
import pytest

import crosslane

COMMAND = Path(sys.executable).with_name("crosslane")
# Each of these would run for hours.
ENDLESS = {
    "native": "session.sql('select sum(a.x * b.x % 7 * c.x) from t a, t b, t c')",
    "datafusion": "crosslane.Session(engine='datafusion').sql('select max(value % 7) from range(1000000000000000)')",
    "mixed": "session.sql('select max(value % 7) from range(1000000000000000) where value % 10000019 = 0')",
    "stream": "crosslane.Table(pyarrow.RecordBatchReader.from_batches(empty.schema, itertools.repeat(empty)))",
    "run": "crosslane.run({'operator': 'sort', 'input': {'generate': 'unique', 'rows': 999}, 'repetitions': 10**9})",
}


def python(script):
    """A call that does not end is then a failure, and no hang of the tests."""
    prelude = "import crosslane, itertools, numpy, os, pyarrow, signal, threading\n"
    ran = subprocess.run(
        [sys.executable, "-c", prelude + textwrap.dedent(script)],
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
    assert ran.returncode == 0, ran.stderr
    return ran.stdout


@pytest.mark.parametrize("kind", ENDLESS)
def test_ctrl_c_stops_a_call_and_the_session_goes_on(kind):
    # The timer is a thread of Python's, so it fires only if the call has released the GIL.
    script = f"""
        session, empty = crosslane.Session(), pyarrow.record_batch({{"x": pyarrow.array([], "int8")}})
        session.register("t", {{"x": numpy.arange(100_000)}})
        threading.Timer(1, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            {ENDLESS[kind]}
        except KeyboardInterrupt:
            print(len(session.sql("select * from t where x < 5")))"""
    assert python(script) == "5\n"


def test_a_handler_of_the_programs_own_decides_what_ctrl_c_does():
    script = f"""
        session, seen = crosslane.Session(), []
        session.register("t", {{"x": numpy.arange(100_000)}})
        def handle(*_):
            seen.append(1)
            if len(seen) == 2:
                raise EOFError
            threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
        signal.signal(signal.SIGINT, handle)
        threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            {ENDLESS["native"]}
        except EOFError:
            print(len(seen))"""
    assert python(script) == "2\n"
    crosslane.sql("select 1")
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_fork_may_use_it_only_if_its_parent_has_not():
    script = """
        def in_fork():
            if os.fork() == 0:
                try:
                    print(crosslane.sort(numpy.array([2, 1])), flush=True)
                except crosslane.UnavailableError as error:
                    print(error, flush=True)
                raise SystemExit
            assert os.wait()[1] == 0
        in_fork()
        kept = crosslane.sql("select x + 1 from t", t={"x": numpy.arange(9)})
        in_fork()"""
    first, second = python(script).splitlines()
    assert first == "[1 2]"
    assert second.startswith("Crosslane cannot run in a fork")


def test_threads_share_a_session():
    def total(size):
        result = crosslane.sql("select sum(x) as total from t", t={"x": numpy.arange(size)})
        return numpy.asarray(result["total"]).item(), result.report["input_rows"]

    sizes = range(1000, 65_000, 1000)
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(total, sizes)) == [(sum(range(size)), size) for size in sizes]


def test_the_wheel_has_its_own_hwloc():
    mapped = {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines() if "libhwloc" in line}
    assert {Path(path).parent for path in mapped} == {Path(crosslane.__file__).parent.with_name("crosslane.libs")}


def test_the_nvrtc_of_an_extra_is_found(tmp_path, monkeypatch):
    pytest.importorskip("nvidia.cu13")
    for variable in ("CROSSLANE_CACHE_DIR", "CUDA_HOME"):
        monkeypatch.setenv(variable, str(tmp_path))
    crosslane.run({"operator": "sort", "input": {"generate": "unique", "rows": 9}}, out=tmp_path / "results")
    assert json.loads((tmp_path / "results/provenance.json").read_text())["nvrtc"].startswith("13.")


def test_the_command(tmp_path):
    def command(*arguments):
        return subprocess.run([COMMAND, *arguments], cwd=tmp_path, capture_output=True, text=True, check=False)

    (tmp_path / "crosslane.py").write_text("raise SystemExit('this file stood in for the package')")
    assert crosslane.__version__ in command("--version").stdout
    assert command("init").returncode == 0
    small = ["--only=generated", "--set=left.rows=1000", "--set=right.rows=1000"]
    assert "verified" in command("run", "crosslane.toml", *small, "--out=results").stdout
    assert json.loads((tmp_path / "results/provenance.json").read_text())["arguments"][:2] == ["run", "crosslane.toml"]
    assert command("sql", "select 6 * 7 as answer").stdout.split() == ["answer", "42"]
    assert [command("sql", query).returncode for query in ("selct", "select 1 / 0")] == [2, 1]
