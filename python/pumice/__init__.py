"""Runs PyTorch models on any Vulkan GPU.

model = pumice.load("model.pt2", precision="fp16")
scores = model(image)
"""

from pumice import _native
from pumice._binding import Binding, DeviceTensor
from pumice._device import Device, devices, targets
from pumice._export import compile, export
from pumice._language import LanguageModel
from pumice._model import Model, Options, load
from pumice.errors import (
    CancelledError,
    ContextFullError,
    DeviceError,
    DeviceLostError,
    DeviceTimeoutError,
    Error,
    InternalError,
    InvalidArgumentError,
    InvalidFileError,
    OutOfMemoryError,
    UnsupportedError,
)
from pumice.records import (
    CalibratedKernel,
    CalibrationReport,
    CheckReport,
    DeviceInfo,
    DispatchInfo,
    Fault,
    Finding,
    Profile,
    Summary,
    TensorSpec,
)

__version__: str = _native.version

__all__ = [
    "Binding",
    "CalibratedKernel",
    "CalibrationReport",
    "CancelledError",
    "CheckReport",
    "ContextFullError",
    "Device",
    "DeviceError",
    "DeviceInfo",
    "DeviceLostError",
    "DeviceTensor",
    "DeviceTimeoutError",
    "DispatchInfo",
    "Error",
    "Fault",
    "Finding",
    "InternalError",
    "InvalidArgumentError",
    "InvalidFileError",
    "LanguageModel",
    "Model",
    "Options",
    "OutOfMemoryError",
    "Profile",
    "Summary",
    "TensorSpec",
    "UnsupportedError",
    "compile",
    "devices",
    "export",
    "load",
    "targets",
]
