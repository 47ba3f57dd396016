"""Inputs and outputs that stay where the device reads and writes them, and runs that the host need not wait for."""

import operator
from collections.abc import Sequence
from typing import Any, Literal

from pumice import _arrays, _native
from pumice._device import Device
from pumice.errors import InvalidArgumentError
from pumice.records import TensorSpec

Residence = Literal["mapped", "device"]
# In the order of the C++ enum.
DTYPES = (
    "bool",
    "uint8",
    "int8",
    "int16",
    "int32",
    "int64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
    "uint16",
    "uint32",
    "complex64",
    "complex128",
)


def is_mapped(residence: object) -> bool:
    if residence not in ("mapped", "device"):
        raise InvalidArgumentError(f"a residence is 'mapped' or 'device', not {residence!r}")
    return residence == "mapped"


def sizes_of(shape: Sequence[int]) -> list[int]:
    try:
        sizes = [operator.index(size) for size in shape]
    except TypeError:
        raise InvalidArgumentError(f"a shape is a sequence of integers, not {shape!r}") from None
    if any(abs(size) >= 2**63 for size in sizes):
        raise InvalidArgumentError(f"the shape {shape!r} is too large")
    return sizes


class DeviceTensor:
    """A dense, row-major array that a device can reach. It starts as zeros, and keeps the device open.

    Args:
        device: An open device, such as `Model.shared_device`.
        dtype: A name such as "float32", or a dtype of NumPy or PyTorch.
        residence: The host reads and writes a "mapped" tensor in place. One on the "device" is in its fastest memory.
    """

    def __init__(self, device: Device, dtype: object, shape: Sequence[int], residence: Residence = "mapped") -> None:
        if not isinstance(device, Device):
            raise InvalidArgumentError(f"a tensor needs an open device, such as model.shared_device, not {device!r}")
        name = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")
        if name not in DTYPES:
            raise InvalidArgumentError(f"there is no dtype {dtype!r}; choose from {', '.join(DTYPES)}")
        self._native = _native.DeviceTensor(device._native, DTYPES.index(name), sizes_of(shape), is_mapped(residence))

    @classmethod
    def _wrap(cls, native: _native.DeviceTensor) -> "DeviceTensor":
        tensor = cls.__new__(cls)
        tensor._native = native
        return tensor

    @property
    def dtype(self) -> str:
        return self._native.dtype()

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._native.shape())

    @property
    def residence(self) -> Residence:
        return "mapped" if self._native.is_mapped() else "device"

    def reshaped(self, shape: Sequence[int]) -> "DeviceTensor":
        """The same elements under another shape."""
        return self._wrap(self._native.reshaped(sizes_of(shape)))

    def host(self) -> _arrays.Array:
        """A mapped tensor's own elements, with bfloat16 as uint16. `torch.from_numpy` shares them too.

        Leave them alone from the start of a run that uses them to its wait.
        """
        return self._native.host()

    def upload(self, elements: Any) -> None:
        """Copies an array or a tensor in, after all runs that have been started on the device, and waits for that."""
        self._native.upload(_arrays.to_array(elements, self._spec()))

    def download(self) -> _arrays.Array:
        """Copies the elements out likewise, with bfloat16 widened to float32."""
        array: _arrays.Array = _arrays.from_array(self._native.download(), self._spec(), None)
        return array

    def __repr__(self) -> str:
        return f"<pumice.DeviceTensor {self.dtype}{list(self.shape)}, {self.residence}>"

    def _spec(self) -> TensorSpec:
        return TensorSpec("elements", self.dtype, self.shape, str(list(self.shape)), False)


def natives_of(tensors: Sequence[object], role: str) -> list[_native.DeviceTensor]:
    for position, tensor in enumerate(tensors):
        if not isinstance(tensor, DeviceTensor):
            raise InvalidArgumentError(
                f"{role} {position} of a binding must be a DeviceTensor, not {type(tensor).__name__}"
            )
    return [tensor._native for tensor in tensors if isinstance(tensor, DeviceTensor)]


class Binding:
    """A model's commands, recorded for fixed tensors by `Model.bind`. Running it copies nothing on the host.

    Runs on one device happen in the order of their starts, and each sees all that the earlier ones wrote. So a binding
    may be started on the outputs of another without waiting for those.
    """

    def __init__(self, native: _native.Binding, inputs: Sequence[DeviceTensor]) -> None:
        self._native = native
        self.inputs: list[DeviceTensor] = list(inputs)
        self.outputs: list[DeviceTensor] = [DeviceTensor._wrap(output) for output in native.outputs()]

    @property
    def output_shapes(self) -> list[tuple[int, ...]]:
        """The shapes of the last run's outputs, once it has been waited for.

        Where a size depends on data they may be smaller than those of `outputs`. The elements then lie at the front of
        the tensor, dense and row-major.
        """
        return [tuple(shape) for shape in self._native.output_shapes()]

    def run(self) -> None:
        """Runs, and waits for that."""
        self._native.run()

    def start(self) -> None:
        """Hands a run to the device and returns. It first waits for the last run, and may raise its error."""
        self._native.start()

    def is_done(self) -> bool:
        """Whether `wait` would return, or raise, at once."""
        return self._native.is_done()

    def wait(self) -> None:
        """Waits for the last run, and raises its error if it failed."""
        self._native.wait()
