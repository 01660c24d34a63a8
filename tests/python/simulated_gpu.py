"""What `_cuda.Cuda` does through PyTorch, done through the stand-in driver.

The driver runs the real kernels on the CPU, but only when something waits for them. Its device
memory has a host address, so the "device" tensors are ordinary ones.
"""

import ctypes
import math
import threading
import weakref
from pathlib import Path

import torch
from headrace import _core

STAND_IN = Path(_core.__file__).parents[2] / "tests/cuda_stand_in/libcuda.so.1"


class SimulatedGpu:
    def __init__(self):
        self._driver = ctypes.CDLL(str(STAND_IN))  # Headrace then finds it by its soname.
        self._loops_thread = threading.current_thread()
        self._context, self._stream = ctypes.c_void_p(), ctypes.c_void_p()
        self.refusals = []  # Such as for memory that was freed while queued work used it.
        self._on_device = set()
        assert self._driver.cuInit(0) == 0
        assert self._driver.cuDevicePrimaryCtxRetain(ctypes.byref(self._context), 0) == 0
        self._call("cuStreamCreate", ctypes.byref(self._stream), 1)

    def _call(self, name, *arguments):
        self._driver.cuCtxPushCurrent_v2(self._context)
        if code := getattr(self._driver, name)(*arguments):
            self.refusals.append((name, code))
        self._driver.cuCtxPopCurrent_v2(ctypes.byref(ctypes.c_void_p()))

    def _allocated(self, size, allocate, free, *flags):
        assert threading.current_thread() is self._loops_thread  # Or it may break a graph capture.
        address = ctypes.c_void_p()
        self._call(allocate, ctypes.byref(address), ctypes.c_size_t(size), *flags)
        memory = (ctypes.c_uint8 * size).from_address(address.value)
        weakref.finalize(memory, self._free, free, address).atexit = False
        return torch.frombuffer(memory, dtype=torch.uint8)

    def _free(self, free, address):
        self._on_device.discard(address.value)
        self._call(free, address)

    def pinned(self, size):
        return self._allocated(size, "cuMemHostAlloc", "cuMemFreeHost", 0)

    def empty(self, shape, dtype):
        dtype = getattr(torch, dtype)
        size = math.prod(shape) * dtype.itemsize
        memory = self._allocated(max(size, 8), "cuMemAlloc_v2", "cuMemFree_v2")
        self._on_device.add(memory.data_ptr())
        return memory[:size].view(dtype).view(shape)

    def send(self, host):
        """test_device.py tests copies that finish late."""
        return self.empty(list(host.shape), str(host.dtype).removeprefix("torch.")).copy_(host)

    def move(self, tensor):
        return tensor if self.holds(tensor) else self.send(tensor)

    def holds(self, tensor):
        return tensor.untyped_storage().data_ptr() in self._on_device

    def tensors_on_device(self):
        return len(self._on_device)

    def side_stream(self):
        return 0, self._stream.value
