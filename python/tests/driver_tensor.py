"""A GPU tensor that needs nothing but the CUDA driver, so that DLPack's rules can be tested on emulated devices."""

import ctypes
import functools
from ctypes import POINTER, byref, c_int32, c_int64, c_size_t, c_uint64, c_void_p

import numpy

import crosslane

CUDA = 2
NON_BLOCKING = 1


class Header(ctypes.Structure):
    _fields_ = (
        ("data", c_uint64),
        ("device", c_int32 * 2),
        ("dimensions", c_int32),
        ("dtype", c_int32),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


def header_of(capsule):
    get = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
    return Header.from_address(get(capsule, b"dltensor"))


@functools.cache
def driver():
    return ctypes.CDLL("libcuda.so")


def cuda(gpu, name, *arguments):
    context = c_void_p()
    assert driver().cuDevicePrimaryCtxRetain(byref(context), gpu) == 0
    driver().cuCtxPushCurrent_v2(context)
    assert getattr(driver(), name)(*arguments) == 0, name
    driver().cuCtxPopCurrent_v2(byref(context))


def new_stream(gpu):
    stream = c_void_p()
    cuda(gpu, "cuStreamCreate", byref(stream), NON_BLOCKING)
    return stream


def queue_copy(gpu, stream, target, source, size):
    if size:
        addresses = (c_uint64(header_of(capsule).data) for capsule in (target, source))
        cuda(gpu, "cuMemcpyAsync", *addresses, c_size_t(size), stream)


def upload(values, gpu):
    return crosslane.Table({"x": values})["x"].__dlpack__(dl_device=(CUDA, gpu))


class DriverTensor:
    """A view of some values, which a stream of its own has yet to put in place. Its producer is from before DLPack 1."""

    def __init__(self, values, view=slice(None), gpu=0):
        self.values, self.view, self.gpu = values, view, gpu

    def __dlpack_device__(self):
        return CUDA, self.gpu

    def __dlpack__(self, stream):
        gpu, event = self.gpu, c_void_p()
        self.source, capsule = upload(self.values, gpu), upload(numpy.zeros_like(self.values), gpu)
        own = new_stream(gpu)
        queue_copy(gpu, own, capsule, self.source, self.values.nbytes)
        cuda(gpu, "cuEventCreate", byref(event), 0)
        cuda(gpu, "cuEventRecord", event, own)
        cuda(gpu, "cuStreamWaitEvent", c_void_p(stream), event, 0)
        header, rows = header_of(capsule), range(len(self.values))[self.view]
        header.shape[0], header.strides[0], header.byte_offset = len(rows), rows.step, rows.start * self.values.itemsize
        return capsule
