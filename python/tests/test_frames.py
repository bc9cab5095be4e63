"""Data frames and files, in and out."""

import datetime
import decimal
import gc
import os

import duckdb
import numpy
import pandas
import polars
import pyarrow
import pyarrow.parquet
import pytest

import crosslane

random = numpy.random.default_rng(0)
ROWS = 5000
FLIGHTS = pyarrow.table(
    {
        "Carrier": pyarrow.array(random.choice(["UA", "AA", "Öz", ""], ROWS), mask=random.random(ROWS) < 0.1),
        "delay": pyarrow.array(random.integers(-20, 300, ROWS), mask=random.random(ROWS) < 0.1),
        "day": [datetime.date(2013, 1, 1) + datetime.timedelta(int(day)) for day in random.integers(0, 365, ROWS)],
        "fare": [decimal.Decimal(int(cents)).scaleb(-2) for cents in random.integers(0, 90_000, ROWS)],
        "full": random.random(ROWS) < 0.5,
    }
)
QUERY = """
    select carrier, count(delay) as n, cast(max(delay) as bigint) as worst, min(day) as first, max(fare) as dearest
    from t where "full" and (carrier <> 'AA' or carrier is null) group by carrier order by carrier nulls last"""
FRAMES = {
    "pyarrow": lambda: FLIGHTS,
    "sliced chunks": lambda: pyarrow.concat_tables([FLIGHTS[:3], FLIGHTS[3:3], FLIGHTS[3:1001], FLIGHTS[1001:]]),
    "stream": lambda: FLIGHTS.to_reader(700),
    "sliced structs": lambda: pyarrow.concat_tables([FLIGHTS[:3], FLIGHTS]).to_struct_array().combine_chunks()[3:],
    "pandas": FLIGHTS.to_pandas,
    "pandas categorical": lambda: FLIGHTS.to_pandas().astype({"Carrier": "category"}),
    "polars": lambda: polars.DataFrame(FLIGHTS),
    "polars categorical": lambda: polars.DataFrame(FLIGHTS).cast({"Carrier": polars.Categorical}),
    "duckdb": lambda: duckdb.from_arrow(FLIGHTS),
    "crosslane": lambda: crosslane.sql("select * from t", t=FLIGHTS),
}


def rows_of(table):
    return [tuple(row.values()) for row in pyarrow.table(table).to_pylist()]


@pytest.mark.parametrize("load", [False, True])
@pytest.mark.parametrize("library", FRAMES)
def test_every_librarys_frame_gives_duckdbs_answer(library, load):
    session = crosslane.Session(engine="crosslane", verify=True)
    session.register("t", FRAMES[library](), load=load)
    for _ in range(2):
        result = session.sql(QUERY)
        assert rows_of(result) == duckdb.from_arrow(FLIGHTS).query("t", QUERY).fetchall()
        assert (result.columns[0], result.report["verified"], result.report["input_rows"]) == ("Carrier", True, ROWS)
    assert rows_of(session.sql("select count(*) from t")) == [(ROWS,)]


@pytest.mark.parametrize("size", [0, ROWS])
def test_every_library_takes_a_result(size):
    result, expected = crosslane.sql(f"select * from t limit {size}", t=FLIGHTS), FLIGHTS[:size]
    assert (len(result), result.to_arrow(), pyarrow.schema(result)) == (size, expected, expected.schema)
    pandas.testing.assert_frame_equal(result.to_pandas(), expected.to_pandas())
    assert result.to_polars().equals(polars.DataFrame(expected))
    assert duckdb.sql("select * from result").fetchall() == rows_of(expected)


def test_columns_of_other_types_are_carried():
    table = pyarrow.table(
        {
            "id": [2, 1],
            "list": [[1, None], None],
            "struct": [{"a": "x"}, {"a": None}],
            "half": pyarrow.array(numpy.array([1, 2], "float16")),
            "zoned": pyarrow.array([1, 2], pyarrow.timestamp("us", "Europe/Vienna")),
            "uuid": pyarrow.array([b"a" * 16, None], pyarrow.uuid()),
            "nothing": [None, None],
        }
    )
    assert crosslane.sql("select * from t order by id", t=table).to_arrow() == table.take([1, 0])


def test_polars_columns_of_nothing_but_nulls():
    frame = polars.DataFrame({"id": [1, 2], "nothing": [None, None], "lists": [[None], []]})
    assert crosslane.sql("select * from t", t=frame).to_polars().equals(frame)


def test_plain_columns_are_not_copied_and_are_let_go():
    before = pyarrow.total_allocated_bytes()
    table = pyarrow.table({"n": pyarrow.array(range(ROWS)), "text": pyarrow.array(map(str, range(ROWS)))})
    result = crosslane.sql("select text, n from t", t=table).to_arrow()
    for name in table.column_names:
        assert result[name].chunk(0).buffers()[-1].address == table[name].chunk(0).buffers()[-1].address
    del table
    assert result["n"].to_pylist() == list(range(ROWS))
    del result
    gc.collect()
    assert pyarrow.total_allocated_bytes() == before


def test_a_frame_that_is_written_to_between_queries_is_read_as_it_is_then():
    values, session = numpy.arange(100_000) % 10, crosslane.Session()
    session.register("t", pyarrow.table({"x": values}))
    session.register("view", session.sql("select x from t"))
    for large in [None, 2**40]:
        values[7] = large or 7
        for name in ("t", "view"):
            assert rows_of(session.sql(f"select x from {name} where x > 9 group by x")) == [(large,)] * bool(large)


def test_the_tables_of_a_call_are_its_own():
    session = crosslane.Session()
    session.register("t", {"Name": numpy.array([1])})
    assert session.sql("select * from t", t={"NAME": numpy.array([2])}).to_arrow().to_pydict() == {"NAME": [2]}
    session.sql("create table kept as select * from u", u={"Other": numpy.array([3])})
    assert session.sql('select name, "Other" from t, kept').to_arrow().to_pydict() == {"Name": [1], "Other": [3]}
    session.sql("drop table t")
    for name in ("t", "u"):
        with pytest.raises(crosslane.InputError, match=f"{name}' not found"):
            session.sql(f"select * from {name}")


def test_a_file_is_read_as_it_is_at_each_query(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    session, file = crosslane.Session(), tmp_path / "a.b.csv"
    file.write_text("n;m\n1;2\n")
    session.register("a.b", "a.b.csv", delimiter=";")
    session.register("loaded", file, load=True)
    assert rows_of(session.sql("select n from loaded")) == [(1,)]
    monkeypatch.chdir("/")
    file.write_text("n;m\n3;4\n5;6\n")
    assert rows_of(session.sql('select * from "a.b"')) == rows_of(session.sql("select * from t", t=file))
    assert rows_of(session.sql('select * from "a.b"')) == [(3, 4), (5, 6)]
    with pytest.raises(crosslane.InputError, match="has changed since it was opened"):
        session.sql("select n, m from loaded")
    file.write_text("n;other\n3;4\n")
    with pytest.raises(crosslane.InputError, match=r"the columns of .* have changed; register it again"):
        session.sql('select * from "a.b"')


def test_a_folder_that_gains_a_part_gains_its_rows(tmp_path):
    session = crosslane.Session()
    pyarrow.parquet.write_table(FLIGHTS, tmp_path / "0.parquet")
    os.utime(tmp_path, (0, 0))
    session.register("t", tmp_path)
    pyarrow.parquet.write_table(FLIGHTS, tmp_path / "1.parquet")
    assert rows_of(session.sql("select count(*) from t")) == [(2 * ROWS,)]


def test_generated_tables():
    session = crosslane.Session(scale=0.01, threads=numpy.int64(1), gpu_memory=None)
    session.register("t", generate="unique", rows=1000)
    assert rows_of(session.sql("select count(distinct key), count(*) from t, region")) == [(1000, 5000)]


def test_a_notebook_shows_users_text_as_text():
    hostile, session = "<script>&", crosslane.Session()
    session.register("t", pyarrow.table({hostile: [hostile] * 30}))
    query = f'select "{hostile}", rank() over (order by "{hostile}") from t where "{hostile}" like \'<%\''
    result = session.sql(query)
    for shown in (result, session.explain(query)):
        assert "&lt;script&gt;&amp;" in shown._repr_html_()
        assert hostile not in shown._repr_html_()
    assert "the first 20 of 30 rows" in repr(result)
    assert "not native" in result.report._repr_html_()
    assert hostile not in result.report._repr_html_()


def failing_stream():
    yield from FLIGHTS.to_batches()
    raise OSError("the disk has gone")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: crosslane.sql("select * frm t"), crosslane.InputError, "line 1, column 10"),
        (lambda: crosslane.sql(" ; "), crosslane.InputError, "there is no statement"),
        (lambda: crosslane.sql("select dealy from t", t=FLIGHTS), crosslane.InputError, "dealy"),
        (lambda: crosslane.sql("select delay / 0 from t", t=FLIGHTS), crosslane.ExecutionError, "by zero"),
        (lambda: crosslane.sql("select 1", t="missing.csv"), crosslane.InputError, r"cannot open .*missing\.csv"),
        (lambda: crosslane.sql("select 1", t=[1]), crosslane.InputTypeError, "a table must be a data frame"),
        (lambda: crosslane.Table(FLIGHTS["delay"]), crosslane.InputTypeError, "expected a table"),
        (lambda: crosslane.Table(pyarrow.array([1])), crosslane.InputTypeError, "one column of Int64"),
        (lambda: crosslane.Table({}), crosslane.InputError, "at least one column"),
        (lambda: crosslane.Session(devics="cpu"), crosslane.InputError, "unknown key `devics`; did you mean `devices`"),
        (lambda: crosslane.Session(output="a.csv"), crosslane.InputError, "`output` does not apply here"),
        (lambda: crosslane.Session(threads=object()), crosslane.InputTypeError, "not a `object`"),
        (lambda: crosslane.Session().register("t", FLIGHTS, delimiter=";"), crosslane.InputError, "does not apply"),
        (
            lambda: crosslane.Table(pyarrow.RecordBatchReader.from_batches(FLIGHTS.schema, failing_stream())),
            crosslane.ExecutionError,
            "the disk has gone",
        ),
        (
            lambda: crosslane.sort(numpy.broadcast_to(numpy.zeros(1), 2**50)),
            crosslane.OutOfMemoryError,
            "out of pageable memory",
        ),
    ],
)
def test_errors_are_typed(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.usefixtures("without_gpu")
def test_a_missing_gpu_is_named_at_once():
    with pytest.raises(crosslane.UnavailableError, match="NVIDIA driver"):
        crosslane.Session().register("t", FLIGHTS, memory="device")
