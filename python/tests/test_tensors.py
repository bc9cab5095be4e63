"""The operators, held to NumPy and to plain Python."""

import gc
import math
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy
import pyarrow
import pytest
from driver_tensor import DriverTensor
from numpy.testing import assert_allclose, assert_array_equal

import crosslane

DTYPES = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float32", "float64"]
KINDS = ["inner", "left", "right", "full", "semi", "anti"]


@dataclass
class Case:
    """One library's tensors of one dtype."""

    library: str
    dtype: str

    @property
    def sizes(self):
        return [0, 1, 77, 70_001] if self.library != "driver" else [0, 3001]

    def draw(self, size, seed=0):
        """Many repeats, with the extremes of the type among them."""
        random, dtype = numpy.random.default_rng(seed), numpy.dtype(self.dtype)
        if dtype.kind == "b":
            return random.random(size) < 0.5
        if dtype.kind == "f":
            odd = [0.0, -0.0, math.nan, -math.nan, math.inf, -math.inf]
            pool = numpy.concatenate([odd, numpy.random.default_rng(0).normal(size=size // 3)]).astype(dtype)
        else:
            low, high = numpy.iinfo(dtype).min, numpy.iinfo(dtype).max
            usual = numpy.random.default_rng(0).integers(low, high, size // 3, dtype)
            pool = numpy.concatenate([numpy.array([low, high, 0], dtype), usual])
        return random.choice(pool, size)

    def put(self, values):
        match self.library:
            case "torch":
                return pytest.importorskip("torch").from_numpy(values).cuda()
            case "cupy":
                return pytest.importorskip("cupy").asarray(values)
        return DriverTensor(values) if self.library == "driver" else values

    def get(self, result):
        """It must be of the inputs' library, and on their device."""
        assert type(result).__module__ == self.library.replace("driver", "crosslane")
        assert result.__dlpack_device__() == ((1, 0) if self.library == "numpy" else (2, 0))
        match self.library:
            case "torch":
                return result.cpu().numpy()
            case "cupy":
                return result.get()
        return numpy.asarray(result)


ON_GPUS = [("driver", dtype) for dtype in ("int64", "float32")]
ON_GPUS += [(library, dtype) for library in ("torch", "cupy") for dtype in ("bool", "int8", "int64", "float32")]


@pytest.fixture(
    params=[("numpy", dtype) for dtype in DTYPES] + [pytest.param(each, marks=pytest.mark.gpu) for each in ON_GPUS],
    ids="-".join,
)
def case(request):
    return Case(*request.param)


def assert_same(found, expected):
    assert_array_equal(found, expected, strict=True)


def hashable(values):
    return ["nan" if isinstance(value, float) and math.isnan(value) else value for value in values.tolist()]


def test_sorts_are_stable_in_both_directions(case):
    for keys in map(case.draw, case.sizes):
        up = numpy.argsort(keys, kind="stable")
        down = (len(keys) - 1 - numpy.argsort(keys[::-1], kind="stable"))[::-1]
        for descending, order in [(False, up), (True, down)]:
            assert_same(case.get(crosslane.argsort(case.put(keys), descending)), order)
            found = case.get(crosslane.sort(case.put(keys), descending))
            assert (found.dtype, found.tobytes()) == (keys.dtype, keys[order].tobytes())


def test_unique_and_the_set_operations(case):
    operations = [
        (crosslane.intersection, lambda left, right: left & right),
        (crosslane.union, lambda left, right: left | right),
        (crosslane.difference, lambda left, right: left - right),
        (crosslane.symmetric_difference, lambda left, right: (left - right) + (right - left)),
    ]
    for size in case.sizes:
        left, right = case.draw(size), case.draw(size // 2, seed=1)
        assert_same(case.get(crosslane.unique(case.put(left))), numpy.unique(left))
        for ours, plain in operations:
            for distinct, collect in [(True, set), (False, list)]:
                found = case.get(ours(case.put(left), case.put(right), distinct=distinct))
                expected = plain(*(Counter(collect(hashable(side))) for side in (left, right)))
                assert (found.dtype, Counter(hashable(found))) == (left.dtype, expected)
                assert_same(found, numpy.sort(found))


def joined(left, right, kind):
    rows = defaultdict(list)
    for row, key in enumerate(hashable(right)):
        rows[key].append(row)
    matches = [rows.get(key, []) for key in hashable(left)]
    if kind in ("semi", "anti"):
        return [(row,) for row, found in enumerate(matches) if bool(found) == (kind == "semi")]
    pairs = [(row, other) for row, found in enumerate(matches) for other in found or [-1] * (kind in ("left", "full"))]
    unmatched = set(range(len(right))) - {other for _, other in pairs}
    return sorted(pairs + [(-1, other) for other in unmatched if kind in ("right", "full")])


def test_joins_of_every_kind(case):
    for size in case.sizes:
        # A type with few values has too many pairs.
        size = min(size, 300) if numpy.dtype(case.dtype).itemsize == 1 else min(size, 9000)
        left, right = case.draw(size), case.draw(size // 2 + 1, seed=1)
        for kind in KINDS if case.library != "driver" else ["inner", "left", "anti"]:
            found = crosslane.join(case.put(left), case.put(right), kind=kind)
            sides = [case.get(side) for side in (found if isinstance(found, tuple) else [found])]
            assert {side.dtype.name for side in sides} == {"int64"}
            assert sorted(zip(*(side.tolist() for side in sides), strict=True)) == joined(left, right, kind)


def test_partitions_go_by_the_low_bits(case):
    if case.dtype.startswith("float"):
        with pytest.raises(crosslane.InputTypeError, match=f"`keys` must hold integers, not {case.dtype}"):
            crosslane.partition(case.put(case.draw(3)), 1)
        return
    for keys in map(case.draw, case.sizes):
        for bits in (0, 3, 11) if case.library != "driver" else (3,):
            rows, offsets = map(case.get, crosslane.partition(case.put(keys), bits))
            digits = numpy.array([key % 2**bits for key in keys.tolist()], "int64")
            assert_same(rows, numpy.argsort(digits, kind="stable"))
            assert_same(offsets, numpy.cumsum([0, *numpy.bincount(digits, minlength=2**bits)]))


def test_groups(case):
    for keys in map(case.draw, case.sizes):
        values = numpy.random.default_rng(1).integers(-(2**31), 2**31, len(keys), "int32")
        distinct, numbers, counts = numpy.unique(keys, return_inverse=True, return_counts=True)
        starts, in_order = numpy.cumsum(counts) - counts, values[numpy.argsort(numbers)]
        sums = numpy.add.reduceat(in_order, starts, dtype="int64")
        expected = {
            "sum": sums,
            "count": counts,
            "mean": sums / counts,
            "min": numpy.minimum.reduceat(in_order, starts),
            "max": numpy.maximum.reduceat(in_order, starts),
        }
        for aggregate in expected if case.library != "driver" else ["sum"]:
            found = crosslane.group_by(case.put(keys), case.put(values), aggregate)
            assert_same(case.get(found[0]), distinct)
            assert_allclose(case.get(found[1]), expected[aggregate], rtol=1e-14, strict=True)


def test_columns_are_tensors_and_tensors_are_columns(case):
    values = case.draw(case.sizes[-1])
    table = crosslane.Table({"x": case.put(values), "row": case.put(numpy.arange(len(values)))})
    odd = crosslane.sql("select x from t where row % 2 = 1", t=table)
    assert odd.gpu == table.gpu == (None if case.library == "numpy" else 0)
    assert_same(numpy.asarray(odd["X"]), values[1::2])
    assert_same(table.to_arrow()["x"].to_numpy(), values)


def test_aggregates_of_every_type():
    keys = numpy.array([1, 1, 2])
    assert [each.tolist() for each in crosslane.group_by(keys)] == [[1, 2], [2, 1]]
    assert_same(crosslane.group_by(keys, numpy.array([True, True, False]))[1], numpy.array([2, 0]))
    assert_same(crosslane.group_by(keys, numpy.array([True, False, False]), "max")[1], numpy.array([True, False]))
    floats = numpy.array([-math.nan, 1, 2])
    assert_same(crosslane.group_by(keys, floats, "max")[1], numpy.array([math.nan, 2]))
    assert_same(crosslane.group_by(keys, floats, "min")[1], numpy.array([1.0, 2]))
    with pytest.raises(crosslane.ExecutionError, match="sum"):
        crosslane.group_by(keys, numpy.full(3, 2**62))


@pytest.mark.parametrize(
    ("left", "right", "common"),
    [
        ("int32", "int64", "int64"),
        ("uint32", "int32", "int64"),
        ("uint8", "int8", "int16"),
        ("uint16", "int32", "int32"),
        ("bool", "uint8", "uint8"),
        ("float32", "float64", "float64"),
    ],
)
def test_two_dtypes_compare_by_value(left, right, common):
    left, right = Case("numpy", left).draw(200), Case("numpy", right).draw(200, seed=1)
    assert_same(crosslane.union(left, right), numpy.unique(numpy.concatenate([left, right], dtype=common)))
    assert sorted(zip(*crosslane.join(left, right), strict=True)) == joined(left, right, "inner")


def test_keys_that_no_common_type_holds_are_an_error():
    with pytest.raises(crosslane.ExecutionError, match="Int64"):
        crosslane.join(numpy.array([2**64 - 1, 5], "uint64"), numpy.array([-1, 5]))


def test_views_of_any_layout():
    base = Case("numpy", "int64").draw(300_000)
    unaligned = numpy.frombuffer(b"." + base.tobytes(), "int64", offset=1)
    views = [base[::3], base[::-1], base[1:], base.reshape(-1, 4)[:, 1], numpy.broadcast_to(base[:1], 9), unaligned]
    for view in views + [base.astype(dtype)[::-2] for dtype in ("int8", "int16", "int32")]:
        assert_same(crosslane.argsort(view), numpy.argsort(view, kind="stable"))


def test_results_are_writable_and_their_own_and_inputs_are_let_go():
    keys = numpy.arange(5)
    references, result = sys.getrefcount(keys), crosslane.sort(keys)
    table = crosslane.Table({"x": keys})
    result[0], keys[1], numpy.asarray(table["x"])[2] = 9, 9, 9
    gc.collect()
    assert (keys[0], result[1], sys.getrefcount(keys)) == (0, 1, references)
    assert_same(numpy.asarray(table["x"]), numpy.arange(5))


class OnAnotherDevice:
    def __dlpack_device__(self):
        return 8, 0


@pytest.mark.parametrize(
    ("keys", "error", "message"),
    [
        ([1, 2], TypeError, "`keys` must be a NumPy array or a tensor with `__dlpack__`, not a `list`"),
        (numpy.zeros(2, "float16"), TypeError, "must hold integers, float32, float64 or bool, not float16"),
        (numpy.zeros(2, "complex64"), TypeError, "not complex64"),
        (numpy.array(["a"]), TypeError, "must hold integers"),
        (numpy.zeros(2, "datetime64[s]"), TypeError, "must hold integers"),
        (numpy.zeros(2, ">i4"), TypeError, "byte order"),
        (numpy.ma.array([1, 2], mask=[0, 1]), TypeError, "without a mask"),
        (numpy.zeros((2, 3)), ValueError, r"must have one dimension, not the shape \[2, 3\]"),
        (numpy.array(1), ValueError, "must have one dimension"),
        (pyarrow.array([1, None]), TypeError, "no nulls"),
        (OnAnotherDevice(), TypeError, "must be on the CPU or a CUDA GPU"),
    ],
)
def test_a_wrong_tensor_says_what_was_expected(keys, error, message):
    with pytest.raises(error, match=message) as raised:
        crosslane.sort(keys)
    assert isinstance(raised.value, crosslane.Error)


def test_wrong_arguments_say_what_was_expected():
    keys = numpy.arange(3)
    for call, message in [
        (lambda: crosslane.join(keys, keys, kind="innr"), "unknown kind `innr`; did you mean `inner`"),
        (lambda: crosslane.join(keys, keys * 1.0), "`right` must hold integers, as `left` does, not float64"),
        (lambda: crosslane.partition(keys, 21), "`bits` must be from 0 to 20, not 21"),
        (lambda: crosslane.group_by(keys, keys[1:]), "`values` must have 3 elements, as `keys` does, and not 2"),
        (lambda: crosslane.group_by(keys, aggregate="min"), "`min` needs `values`"),
        (lambda: crosslane.sql("select 'a' as x")["x"], "`x` holds Text; cast it"),
        (lambda: crosslane.sql("select nullif(x, 1) as x from t", t={"x": keys})["x"], "`x` has nulls"),
        (lambda: crosslane.Table({"key": keys})["kay"], "there is no column `kay`; did you mean `key`"),
    ]:
        with pytest.raises(crosslane.Error, match=message):
            call()
