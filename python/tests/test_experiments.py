"""`run`, and the examples of the manual."""

import doctest
from pathlib import Path

import pytest

import crosslane

SORT = {"operator": "sort", "input": {"generate": "uniform", "rows": 1000}, "repetitions": 1}


def beside_the_tests(name):
    """A file of the checkout, or the copy that is made for a test of the installed wheel."""
    tests = Path(__file__).resolve().parent
    return next(path for path in (tests.parent / Path(name).name, tests.parents[1] / name) if path.exists())


def test_a_dict_gives_a_table_of_points(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("keys.csv").write_text("key\n3\n1\n")
    experiments = [
        SORT | {"name": "sizes", "sweep": {"input.rows": range(10, 30, 10)}},
        {"name": "<file>", "operator": "sort", "input": {"file": Path("keys.csv"), "key": "key"}, "output": "out.csv"},
    ]
    results = crosslane.run({"defaults": {"devices": "cpu"}, "experiment": experiments})
    points = results.to_arrow().select(["experiment", "parameters.input.rows", "input_rows", "verified"])
    assert [tuple(point.values()) for point in points.to_pylist()] == [
        ("sizes", 10, 10, True),
        ("sizes", 20, 20, True),
        ("<file>", None, 2, True),
    ]
    assert Path("out.csv").read_text() == "key\n1\n3\n"
    assert "<svg" in results.page
    assert "<svg" not in results.page._repr_html_()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["keys.csv", "out.csv"]


def test_a_file_with_the_commands_options(tmp_path):
    file, out = tmp_path / "a.toml", tmp_path / "results"
    file.write_text("[defaults]\noperator = 'sort'\n[[experiment]]\nname = 'a'\n[[experiment]]\nname = 'b'\n")
    options = {"only": "b", "settings": {"input": {"generate": "unique", "rows": "2^5"}, "verify": False}, "out": out}
    results = crosslane.run(file, **options).to_arrow()
    assert results.select(["experiment", "input_rows"]).to_pylist() == [{"experiment": "b", "input_rows": 32}]
    assert crosslane.Results(out).to_arrow() == results == crosslane.run(file, **options, resume=True).to_arrow()
    with pytest.raises(crosslane.InputError, match="overwrite"):
        crosslane.run(file, **options)


def test_a_wrong_key_has_the_commands_message():
    with pytest.raises(crosslane.InputError, match=r"^unknown key `repetitons`; did you mean `repetitions`"):
        crosslane.run(SORT | {"repetitons": 1})


def test_failed_points_come_with_all_the_others():
    queries = ["select key from t", "select key / (key - key) from t"]
    with pytest.raises(crosslane.PointsFailedError, match="1 of 2 points failed") as raised:
        crosslane.run({"operator": "sql", "tables": {"t": SORT["input"]}, "sweep": {"query": queries}})
    points = raised.value.results.to_arrow()
    assert points["status"].to_pylist() == ["ok", "failed"]
    assert "by zero" in points["reason"][1].as_py()


def test_the_examples_of_the_manual_give_what_they_show():
    page = doctest.testfile(str(beside_the_tests("docs/python.md")), module_relative=False)
    package = doctest.testmod(crosslane)
    assert (page.failed, package.failed) == (0, 0)
    assert page.attempted > 10


def test_the_notebook_runs_and_shows_its_results_inline():
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    notebook = nbclient.execute(nbformat.read(beside_the_tests("examples/tour.ipynb"), 4))
    shown = [output.get("data", {}).get("text/html") for cell in notebook.cells for output in cell.get("outputs", [])]
    assert [html.split(">")[0].split()[0] for html in shown if html] == ["<table", "<pre", "<p", "<table", "<iframe"]
