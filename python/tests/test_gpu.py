"""Streams, strides, lifetimes and memory on a GPU."""

import gc
import threading

import numpy
import pyarrow
import pytest
from driver_tensor import DriverTensor, cuda, new_stream, queue_copy, upload
from numpy.testing import assert_array_equal

import crosslane

pytestmark = pytest.mark.gpu
KEYS = numpy.random.default_rng(0).integers(-(2**63), 2**63, 5000)


@pytest.mark.parametrize("view", [slice(1, None), slice(2, None, 3), slice(None, None, -1)])
def test_a_view_whose_stream_has_yet_to_write_it(view):
    assert_array_equal(crosslane.argsort(DriverTensor(KEYS, view)), numpy.argsort(KEYS[view]))


def test_a_result_outlasts_the_work_that_its_consumer_has_queued():
    capsule, target = crosslane.sort(DriverTensor(KEYS)).__dlpack__(stream=-1), upload(numpy.zeros_like(KEYS), 0)
    stream = new_stream(0)
    queue_copy(0, stream, target, capsule, KEYS.nbytes)
    del capsule
    crosslane.sort(DriverTensor(KEYS // 2))
    cuda(0, "cuStreamSynchronize", stream)

    class Copy:
        def __dlpack_device__(self):
            return 2, 0

        def __dlpack__(self, stream):
            return target

    assert_array_equal(crosslane.Table({"x": Copy()})["x"], numpy.sort(KEYS))


def test_tensors_on_two_devices_are_refused():
    with pytest.raises(crosslane.InputTypeError, match="`right` must be on GPU 0, as `left` is, and not on the CPU"):
        crosslane.join(DriverTensor(KEYS), KEYS)


def test_a_second_gpu_keeps_its_results():
    try:
        upload(KEYS, 1)
    except crosslane.UnavailableError:
        pytest.skip("there is one GPU")
    found = crosslane.sort(DriverTensor(KEYS, slice(None, None, 2), gpu=1))
    assert found.__dlpack_device__() == (2, 1)
    assert_array_equal(found, numpy.sort(KEYS[::2]))


def test_a_registered_table_stays_on_the_gpu_and_its_encoded_columns_become_tensors():
    session, years = crosslane.Session(devices="gpu", gpus=[0]), numpy.arange(200_000) % 40 + 1990
    session.register("t", pyarrow.table({"year": years}), memory="device")
    total = session.sql("select sum(year) as total from t")
    assert (total.to_arrow()["total"].to_pylist(), total.report["devices"]) == ([years.sum()], "gpu")
    assert total.report["link_bytes"] < len(years) // 10
    column = session.sql("select year from t")["year"]
    assert column.__dlpack_device__() == (2, 0)
    assert_array_equal(numpy.asarray(column), years, strict=True)


@pytest.fixture
def torch():
    yield pytest.importorskip("torch")
    gc.collect()
    pytest.importorskip("torch").cuda.empty_cache()
    crosslane.trim()


def test_torch_on_a_busy_stream_with_strides(torch):
    with torch.cuda.stream(torch.cuda.Stream()):
        keys = torch.zeros(2**22, 3, dtype=torch.int64, device="cuda")
        torch.cuda._sleep(200_000_000)
        keys.random_()
        assert torch.equal(crosslane.argsort(keys[:, 1]), torch.argsort(keys[:, 1], stable=True))


def test_cupy_on_a_busy_stream_with_strides():
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        keys = cupy.asarray(KEYS).repeat(4000)
        for _ in range(100):
            keys *= 3
        assert cupy.array_equal(crosslane.unique(keys[::-7]), cupy.unique(keys[::-7]))


def test_a_tensor_that_its_owner_frees_during_the_call(torch):
    held = [torch.randint(2**62, (2**27,), device="cuda")]
    expected, lent = torch.sort(held[0]).values, threading.Event()

    class Lender:
        def __dlpack_device__(self):
            return 2, 0

        def __dlpack__(self, **options):
            capsule = held.pop().__dlpack__(**options)
            lent.set()
            return capsule

    overwrite = threading.Thread(target=lambda: lent.wait() and [torch.zeros_like(expected) for _ in range(8)])
    overwrite.start()
    assert torch.equal(torch.from_dlpack(crosslane.sort(Lender())), expected)
    overwrite.join()


def test_torch_and_crosslane_each_get_what_the_other_has_cached(torch):
    keys = torch.randint(2**62, (2**27,), device="cuda")
    expected = torch.argsort(keys, stable=True)
    torch.cuda.empty_cache()
    crosslane.trim()
    all_but_a_little = torch.cuda.mem_get_info()[0] - 2**28
    torch.empty(all_but_a_little, dtype=torch.uint8, device="cuda")
    assert torch.cuda.mem_get_info()[0] < 2**29
    assert torch.equal(crosslane.argsort(keys), expected)
    torch.cuda.empty_cache()
    assert len(torch.empty(all_but_a_little - 2**28, dtype=torch.uint8, device="cuda")) > 0
