"""What Pumice raises."""


class Error(Exception):
    """The base of all that Pumice raises."""


class InvalidArgumentError(Error, ValueError):
    """A bad option, or an input that the model does not accept, such as an index out of range."""


class ContextFullError(InvalidArgumentError):
    """A language model's prompt, or the prompt and the answer, need more tokens than its context holds."""

    text = ""
    """The answer so far."""


class InvalidFileError(Error, OSError):
    """A file that is missing, unreadable or damaged."""


class UnsupportedError(Error, NotImplementedError):
    """A valid model that uses something Pumice cannot run."""


class DeviceError(Error, RuntimeError):
    """No usable device, or a model that exceeds the device's limits."""


class OutOfMemoryError(DeviceError):
    """The host or the device is out of memory, or the model needs more than `memory_limit`."""


class DeviceLostError(DeviceError):
    """The driver gave up on the device. Load the model again."""


class DeviceTimeoutError(DeviceError):
    """The device took longer than `timeout`."""


class CancelledError(Error):
    """The `cancel` event was set."""


class InternalError(Error, RuntimeError):
    """A fault in Pumice itself."""


# In the order of the C++ `ErrorKind`.
BY_KIND: tuple[type[Error], ...] = (
    InvalidArgumentError,
    InvalidFileError,
    UnsupportedError,
    DeviceError,
    OutOfMemoryError,
    DeviceLostError,
    DeviceTimeoutError,
    CancelledError,
    InternalError,
)
