"""`tecc.nd` arrays and devices."""

import copy
import pickle

import numpy as np
import pytest

import tecc
from tests.support import DTYPES, assert_same, numbers, refused


@pytest.fixture
def device(target):
    return tecc.device(target)


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (2, 3)])
def test_every_dtype_makes_the_round_trip(device, shape):
    for dtype in DTYPES:
        values = np.asarray(numbers(*shape, dtype=dtype))
        array = tecc.nd.array(values, device)
        assert (array.shape, array.dtype, array.device) == (shape, dtype, device)
        assert_same(array.numpy(), values)


def test_values_are_copied_in_and_out(device):
    values = numbers(3)
    array = tecc.nd.array(values, device)
    values[0] = array.asnumpy()[1] = 99
    assert_same(array.numpy(), numbers(3))


def test_any_layout_and_byte_order_can_be_copied_in(device):
    values = numbers(3, 4)
    assert_same(tecc.nd.array(values.astype(">f4").T[::-1], device).numpy(), values.T[::-1])


def test_copying_between_arrays_and_devices(device):
    array = tecc.nd.empty((3,), "int16", device)
    array[:] = [1, 2, 3]
    other = array.copyto(tecc.cpu(0)).copyto(tecc.nd.empty(3, "float64", device))
    assert_same(np.asarray(other), np.array([1.0, 2, 3]))
    with refused(tecc.ArgumentError, "shape (2,) into one of shape (3,)"):
        array.copyfrom([1, 2])
    with refused(tecc.ArgumentError, "only the whole array", "a[:] = x"):
        array[0] = 1


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_duplicate_has_its_own_memory(device, duplicate):
    array = tecc.nd.array(numbers(3), device)
    other = duplicate(array)
    array[:] = np.zeros(3)
    assert other.device == device
    assert_same(other.numpy(), numbers(3))


def test_a_host_array_is_shared_without_a_copy_and_starts_on_a_cache_line():
    array = tecc.nd.empty((5,))
    view = np.from_dlpack(array)
    array[:] = range(5)
    assert view.tolist() == [0, 1, 2, 3, 4]
    assert view.ctypes.data == np.asarray(array).ctypes.data
    assert view.ctypes.data % 64 == 0


def test_an_array_prints_its_place_and_values():
    array = tecc.nd.array(np.arange(2.0))
    assert repr(array) == "<tecc.nd.NDArray shape=(2,), cpu(0)>\narray([0., 1.])"


@pytest.mark.parametrize("shape", [(-1,), (2.5,), "ab", None])
def test_a_wrong_shape(shape):
    with refused(tecc.ArgumentError, f"{shape!r} is not a shape"):
        tecc.nd.empty(shape)


@pytest.mark.parametrize("shape", [(2**40, 2**40), (2**55,)])
def test_a_shape_that_cannot_be_allocated(device, shape):
    with refused(tecc.DeviceError, f"{np.prod(shape, dtype=object) * 4} bytes"):
        tecc.nd.empty(shape, "float32", device)


def test_a_wrong_dtype():
    with refused(tecc.TeccError, "complex128", "not a supported dtype"):
        tecc.nd.array([1j])


def test_devices_that_do_not_exist():
    assert tecc.cpu(0).exist and tecc.opencl(0).exist
    assert not (tecc.cpu(1).exist or tecc.opencl(99).exist or tecc.opencl(-1).exist)
    with refused(tecc.DeviceError, "there is no OpenCL device 99", "use a number below"):
        tecc.nd.empty((1,), "float32", tecc.opencl(99))
    with refused(tecc.DeviceError, "'cpu' is not a device", "tecc.cpu(0)"):
        tecc.nd.empty((1,), "float32", "cpu")
    with refused(tecc.DeviceError, "'cuda' is not a kind of device"):
        tecc.device("cuda")
