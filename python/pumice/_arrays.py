"""Between callers' values and the extension module's arrays, which carry bfloat16 as uint16.

PyTorch is never imported here: if a caller holds a tensor, it already has been.
"""

import sys
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from pumice.errors import InvalidArgumentError
from pumice.records import TensorSpec

Array = NDArray[Any]
DENSE: Final = ("C_CONTIGUOUS", "ALIGNED")
DTYPES = frozenset(map(np.dtype, ("?", "u1", "i1", "i2", "i4", "i8", "f2", "f4", "f8", "u2", "u4", "c8", "c16")))


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def refuse(spec: TensorSpec, what: object) -> InvalidArgumentError:
    wanted = f"a number ({spec.dtype})" if spec.is_scalar else f"{spec.dtype}{spec.shape_text}"
    return InvalidArgumentError(f"the input '{spec.name}' is {what}, but the model takes {wanted}")


def holds_kind(dtype: str, number: complex) -> bool:
    return isinstance(number, int) or "complex" in dtype or (isinstance(number, float) and "float" in dtype)


def from_number(number: complex, spec: TensorSpec) -> Array:
    """A number for a 0-d tensor takes that tensor's dtype, as it would in PyTorch's arithmetic."""
    try:
        if spec.is_scalar or not holds_kind(spec.dtype, number):
            return np.array(number)
        return np.array(number, "float32" if spec.dtype == "bfloat16" else spec.dtype)
    except OverflowError:
        raise refuse(spec, number) from None


def from_other(value: Any, spec: TensorSpec) -> Array:
    if isinstance(value, int | float | complex) and not isinstance(value, np.generic):
        return from_number(value, spec)
    try:
        return np.asarray(value) if hasattr(value, "__array__") else np.from_dlpack(value)
    except (AttributeError, BufferError, RuntimeError, TypeError) as error:
        raise refuse(spec, f"a {type(value).__name__} that NumPy cannot view") from error


def bfloat16_bits(bits: Array, spec: TensorSpec) -> Array:
    if spec.dtype == "uint16":
        raise refuse(spec, "bfloat16")
    return np.require(bits, requirements=DENSE).view(np.uint16)


def to_array(value: Any, spec: TensorSpec) -> Array:
    """A dense, aligned array in the host's byte order; a copy only if `value` is not one."""
    if is_tensor(value):
        torch = sys.modules["torch"]
        if value.dtype == torch.bfloat16:
            return bfloat16_bits(value.detach().view(torch.int16).numpy(force=True), spec)
        try:
            value = value.numpy(force=True)
        except (TypeError, RuntimeError) as error:
            raise refuse(spec, f"a {value.dtype} tensor ({value.layout}, on {value.device})") from error
    elif not isinstance(value, np.ndarray):
        value = from_other(value, spec)
    array: Array = value
    if array.dtype.char == "H" and spec.dtype != "uint16":
        raise refuse(spec, "uint16")
    if array.dtype in DTYPES and array.flags.c_contiguous and array.flags.aligned:
        return array
    if array.dtype.name == "bfloat16":
        return bfloat16_bits(array, spec)
    if array.dtype.kind not in "buifc" or array.dtype.newbyteorder("=") not in DTYPES:
        raise refuse(spec, array.dtype)
    return np.require(array, array.dtype.newbyteorder("="), DENSE)


def from_array(array: Array, spec: TensorSpec, torch_device: Any) -> Any:
    """A tensor on `torch_device`, or a NumPy array if that is None. NumPy gets bfloat16 widened to float32."""
    if spec.is_scalar:
        return array.item()
    is_bfloat16 = spec.dtype == "bfloat16"
    if torch_device is None:
        return np.asarray(array.astype(np.uint32) << np.uint32(16)).view(np.float32) if is_bfloat16 else array
    torch = sys.modules["torch"]
    tensor = torch.from_numpy(array.view(np.int16)).view(torch.bfloat16) if is_bfloat16 else torch.from_numpy(array)
    return tensor.to(torch_device)
