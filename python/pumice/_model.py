"""Loading a model, and calling it."""

import math
import numbers
import os
import re
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from pumice import _arrays, _native, _structure
from pumice._binding import Binding, DeviceTensor, Residence, is_mapped, natives_of, sizes_of
from pumice._device import Device, FilePath, shared_device
from pumice.errors import InvalidArgumentError
from pumice.records import CheckReport, DeviceInfo, Profile, Summary, TensorSpec

if TYPE_CHECKING:
    from typing_extensions import Unpack


WEIGHTS = (None, "int8", "int4")


class Options(TypedDict, total=False):
    """The keyword arguments of `load` and `compile`, and the `options` of `torch.compile`."""

    precision: Literal["fp32", "fp16"]
    """fp16 stores halves, and keeps the totals of sums in fp32. Inputs and outputs keep their dtypes."""
    keep_fp32: Sequence[str]
    """At fp16, modules whose values overflow it. Each is a part of a module path, as "mlp" or "block.2"."""
    weights: Literal["int8", "int4"] | None
    """Rounds the large weights to integers, which changes the results; `check` tells by how much."""
    device: Device | int | str | None
    """An open device, an index, a part of a name, or "reference". The default is the most capable GPU."""
    emulate: str | None
    """Runs the plans of one of `pumice.targets()`, such as "adreno740", as far as the device's features allow."""
    target: str | None
    """Plans for one of `pumice.targets()` with no driver at all. The model has a `summary`, but cannot run."""
    cache_dir: FilePath | None
    """Holds pipelines and tuning. The default is the user's cache folder, and "" keeps nothing on disk."""
    memory_limit: int | str | None
    """The most device memory to use: bytes, or text such as "512M"."""
    method: str | None
    """Which of the file's methods to load. The default is the first."""
    data_files: FilePath | Sequence[FilePath]
    """The .ptd files that hold the weights of a .pte file. The default is the one of the same name."""
    seed: int
    """Decides the model's random numbers. Each call draws new ones, and `reset` starts them again. The default is 0."""
    tune: bool
    """Times each kernel's variants, and saves the fastest for later loads."""
    timeout: float | None
    """The longest wait for one submission, in seconds. The default is a minute on a GPU."""
    cancel: threading.Event | None
    """While it is set, loading and running end with `CancelledError`."""
    progress: bool
    """Whether a load that takes over a second draws a bar. The default is to draw one on a terminal."""


class Model:
    """A model compiled for one device, from `load` or `compile`.

    Call it as the module that it came from. NumPy arrays in give NumPy arrays out, and tensors give tensors. Calls
    release the GIL, and those from several threads take turns.
    """

    def __init__(self, native: _native.Model, device: Device) -> None:
        self._native, self._device = native, device
        self.device: DeviceInfo = device.info
        self.inputs: list[TensorSpec] = native.inputs()
        self.outputs: list[TensorSpec] = native.outputs()
        self._positional, self._keywords = (
            _structure.flat_tuple(len(self.inputs)),
            _structure.Tree("builtins.dict", keys=[]),
        )
        self._results = _structure.Tree() if len(self.outputs) == 1 else _structure.flat_tuple(len(self.outputs))
        if native.input_structure():
            self._positional, self._keywords = _structure.parse(native.input_structure()).children
        if native.output_structure():
            self._results = _structure.parse(native.output_structure())
        self._is_flat = not self._keywords.children and all(tree.type is None for tree in self._positional.children)
        # What a call without any array gives: NumPy arrays, or tensors on this PyTorch device.
        self._usual_torch_device: object = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        values = self._flatten(args, kwargs)
        results = self._native.run(self._to_arrays(values))
        where = next((value.device for value in values if _arrays.is_tensor(value)), None)
        if where is None and all(spec.is_scalar for spec in self.inputs):
            where = self._usual_torch_device
        return self._unflatten([_arrays.from_array(*pair, where) for pair in zip(results, self.outputs, strict=True)])

    @property
    def shared_device(self) -> Device:
        """The open device, for tensors and other models to share."""
        return self._device

    def bind(self, *inputs: DeviceTensor, outputs: Residence | Sequence[DeviceTensor] = "mapped") -> Binding:
        """Records a run on these tensors, which are in the order of `inputs`. A float64 one is float32 here.

        `outputs` says where to make tensors for the results, or is a list of the caller's own. One of those may also be
        an input, and is then overwritten at the end of each run. An output whose size depends on data has the largest
        shape that it can have; see `Binding.output_shapes`.
        """
        own = (
            None
            if isinstance(outputs, str)
            else natives_of([outputs] if isinstance(outputs, DeviceTensor) else outputs, "output")
        )
        return Binding(self._native.bind(natives_of(inputs, "input"), own, own is None and is_mapped(outputs)), inputs)

    def method(self, name: str) -> "Model":
        """Compiles another method of the same file, with this model's options and device.

        The two share their weights, and the mutable buffers that a .pte file planned with `share_mutable_buffers`.
        Separate calls of `load` share no state.
        """
        if not isinstance(name, str):
            raise InvalidArgumentError(f"a method's name is text, not {name!r}")
        return Model(self._native.method(name), self._device)

    def save(
        self, path: FilePath, *, attachments: Mapping[str, bytes | str] | None = None, methods: Sequence[str] = ()
    ) -> None:
        """Writes a packed file, which loads on any device with this model's precision and weights.

        Args:
            path: It appears whole or not at all.
            attachments: Files to carry along, by name, beside those that the model has. Text is saved as UTF-8.
            methods: Those to keep; the default is all. This one becomes the file's first.
        """
        files = {}
        for name, contents in (attachments or {}).items():
            if not isinstance(name, str) or not isinstance(contents, str | bytes | bytearray | memoryview):
                raise InvalidArgumentError(f"the attachment {name!r} needs a str as its name, and bytes or a str")
            files[name] = contents.encode() if isinstance(contents, str) else bytes(contents)
        self._native.save(os.fsencode(path), files, [methods] if isinstance(methods, str) else list(methods))

    @property
    def attachment_names(self) -> list[str]:
        """Of a packed file; others have none."""
        return self._native.attachment_names()

    def attachment(self, name: str) -> bytes:
        return self._native.attachment(name)

    def reset(self) -> None:
        """Sets mutable buffers back to their first values, shared ones too, and restarts the random numbers."""
        self._native.reset()

    def prepare(self, *shapes: Any) -> None:
        """Builds the kernels for inputs of these shapes now, so that no call waits for the driver's compiler.

        Give a shape for each input, or one list of them. The sizes of an input that has None, or no shape, are prepared
        over their exported ranges.
        """
        is_one_list = len(shapes) == 1 and isinstance(shapes[0], Sequence)
        if is_one_list and any(item is None or isinstance(item, Sequence) for item in shapes[0]):
            shapes = tuple(shapes[0])
        self._native.prepare([None if shape is None else sizes_of(shape) for shape in shapes])

    def summary(self, *shapes: Sequence[int] | None) -> Summary:
        """Describes the plan for inputs of these shapes; the export's own where none is given."""
        return self._native.summary(shapes)

    def profile(self, *args: Any, **kwargs: Any) -> Profile:
        """Times each dispatch on these inputs, as the median of 20 runs. It resets the model."""
        return self._native.profile(self._to_arrays(self._flatten(args, kwargs)), 20)

    def tune(self, *args: Any, **kwargs: Any) -> None:
        """Keeps the fastest variant of each kernel for these inputs, or for random ones. It resets the model."""
        self._native.tune(self._to_arrays(self._flatten(args, kwargs)) if args or kwargs else None)

    def check(self, *args: Any, repeat: int = 20, fix: bool = False, **kwargs: Any) -> CheckReport:
        """Holds the device against the CPU reference, and bit for bit against itself. It resets the model.

        Without inputs it uses random ones. `fix` replaces each wrong or unstable kernel by another variant, and
        remembers that for this device and driver.
        """
        return self._native.check(self._to_arrays(self._flatten(args, kwargs)) if args or kwargs else None, repeat, fix)

    def __repr__(self) -> str:
        inputs = ", ".join(f"{spec.name}: {spec.dtype}{spec.shape_text}" for spec in self.inputs)
        return f"<pumice.Model({inputs}) on {self.device.name}>"

    def _flatten(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Sequence[Any]:
        if self._is_flat and not kwargs and len(args) == len(self.inputs):
            return args
        names = [spec.name for spec in self.inputs[len(args) :]]
        if self._is_flat and len(args) < len(self.inputs) and set(kwargs) == set(names):
            return [*args, *(kwargs[name] for name in names)]
        values: list[Any] = []
        _structure.flatten(self._positional, args, "args", values)
        _structure.flatten(self._keywords, kwargs, "kwargs", values)
        return values

    def _unflatten(self, values: list[Any]) -> Any:
        return _structure.unflatten(self._results, iter(values))

    def _to_arrays(self, values: Sequence[Any]) -> list[_arrays.Array]:
        return [_arrays.to_array(value, spec) for value, spec in zip(values, self.inputs, strict=True)]


def parse_size(size: int | str | None) -> int:
    if size is None:
        return 0
    match = re.fullmatch(r"\s*(\d+\.?\d*)\s*([kmgt]?)(i?b)?\s*", str(size).lower())
    count = int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " ")) if match else 0
    if not 0 < count < 2**62:
        raise InvalidArgumentError(f"memory_limit takes a number of bytes or text such as '512M', not {size!r}")
    return count


def parse_timeout(seconds: float | None) -> int | None:
    if seconds is not None and not 0 < seconds < 1e9:
        raise InvalidArgumentError(f"timeout takes a positive number of seconds, not {seconds!r}")
    return None if seconds is None else math.ceil(seconds * 1000)


def parse_seed(seed: Any) -> int:
    if not isinstance(seed, numbers.Integral) or not 0 <= int(seed) < 2**64:
        raise InvalidArgumentError(f"seed takes a whole number from 0 to 2**64 - 1, not {seed!r}")
    return int(seed)


def check_options(options: Options) -> None:
    if unknown := sorted(set(options) - set(Options.__annotations__)):
        raise InvalidArgumentError(
            f"there is no option {unknown[0]!r}; choose from {', '.join(Options.__annotations__)}"
        )
    if options.get("precision", "fp32") not in ("fp32", "fp16"):
        raise InvalidArgumentError(f"precision is 'fp32' or 'fp16', not {options['precision']!r}")
    if options.get("weights") not in WEIGHTS:
        raise InvalidArgumentError(f"weights is 'int8', 'int4' or None, not {options['weights']!r}")


def device_for(options: Options) -> Device:
    device, emulate, cache_dir = options.get("device"), options.get("emulate"), options.get("cache_dir")
    if not isinstance(device, Device):
        return shared_device(device, emulate, cache_dir, options.get("target"))
    if emulate is not None or cache_dir is not None or options.get("target") is not None:
        raise InvalidArgumentError(
            "an open device has its own target, emulate and cache_dir; pass them to pumice.Device"
        )
    return device


@contextmanager
def progress_bar(shown: bool) -> Iterator[Callable[[int, int], None] | None]:
    if not shown:
        yield None
        return
    from tqdm import tqdm

    with tqdm(desc="pumice: compiling", unit="step", delay=1, leave=False) as bar:

        def update(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield update


def open_native(path: FilePath, options: Options, lazy: bool = False) -> tuple[_native.Model, Device]:
    check_options(options)
    memory_limit, timeout = parse_size(options.get("memory_limit")), parse_timeout(options.get("timeout"))
    half, method, cancel = options.get("precision") == "fp16", options.get("method") or "", options.get("cancel")
    device, kept = device_for(options), options.get("keep_fp32", ())
    data = options.get("data_files", ())
    with progress_bar(options.get("progress", sys.stderr is not None and sys.stderr.isatty())) as progress:
        native = _native.Model.load(
            os.fsencode(path),
            device._native,
            half,
            [kept] if isinstance(kept, str) else list(kept),
            WEIGHTS.index(options.get("weights")),
            method,
            memory_limit,
            timeout,
            progress,
            cancel.is_set if cancel else None,
            [os.fsencode(file) for file in ([data] if isinstance(data, str | bytes | os.PathLike) else data)],
            parse_seed(options.get("seed", 0)),
            lazy,
        )
    if options.get("precision") == "fp32" and native.is_half():
        warnings.warn("the file was written for fp16, so it does not run at fp32", stacklevel=3)
    return native, device


def load(path: FilePath, **options: "Unpack[Options]") -> Model:
    """Compiles a .pt2 file from `torch.export.save`, or a .pte, .onnx or .pumice file. It does not need PyTorch.

    See `Options`.
    """
    model = Model(*open_native(path, options))
    if options.get("tune"):
        model.tune()
    return model
