"""Opening devices, and sharing them between models."""

import logging
import os
import weakref

from pumice import _native
from pumice.records import CalibrationReport, DeviceInfo

FilePath = str | os.PathLike[str]

log = logging.getLogger("pumice")
LEVELS = (logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR)


def devices() -> list[DeviceInfo]:
    """The devices that support Vulkan 1.1."""
    return _native.list_devices()


def targets() -> list[str]:
    """The names that `emulate` and `target` take."""
    return _native.list_targets()


def forward_to_logging(level: int, message: str) -> None:
    log.log(LEVELS[level], "%s", message)


class Device:
    """An open device. Opening one takes a while, so keep it to load many models in turn.

    Args:
        name: An index, a part of a name, or "reference" for the CPU interpreter. None picks the most capable GPU.
        emulate: Runs the plans of one of `targets()`, as far as this device's features allow.
        target: Plans for one of `targets()` with no driver at all. Models can then be summarized, but not run.
        cache_dir: Holds pipelines and tuning. None means the user's cache folder, and "" keeps nothing on disk.
        validate: Turns on Vulkan's validation layer, whose messages go to the logger "pumice".
    """

    def __init__(
        self,
        name: int | str | None = None,
        *,
        emulate: str | None = None,
        target: str | None = None,
        cache_dir: FilePath | None = None,
        validate: bool = False,
    ) -> None:
        folder = None if cache_dir is None else os.fspath(cache_dir)
        self._native = _native.Device(
            "" if name is None else str(name), emulate or "", folder, validate, forward_to_logging, target or ""
        )
        self.info: DeviceInfo = self._native.info()
        if name is None and self.info.kind == "software":
            log.warning("no GPU was found, so models run on the software driver %s", self.info.name)

    def calibrate(self, seconds: float = 50) -> CalibrationReport:
        """Checks and times the kernels, and saves choices that serve every model loaded afterwards."""
        return self._native.calibrate(seconds)

    def __repr__(self) -> str:
        return f"<pumice.Device {self.info.name}>"


# Drivers limit how many devices a process may open, so models that are alive together share one.
_in_use: weakref.WeakValueDictionary[tuple[object, ...], Device] = weakref.WeakValueDictionary()


def shared_device(
    name: int | str | None, emulate: str | None, cache_dir: FilePath | None, target: str | None = None
) -> Device:
    key = (os.getpid(), name, emulate, cache_dir, target)
    device = _in_use.get(key)
    if device is None or device._native.is_lost():
        device = _in_use[key] = Device(name, emulate=emulate, target=target, cache_dir=cache_dir)
    return device
