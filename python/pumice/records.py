"""What devices and models tell about themselves. The extension module fills these in, by position."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class DeviceInfo:
    index: int
    """In Vulkan's order; -1 for the reference."""
    name: str
    kind: str
    """One of "discrete", "integrated", "other", "software" and "reference"."""
    driver: str
    vulkan_version: str
    memory_bytes: int
    tiers: list[str]
    """The kernel tiers that it can run: "portable", "subgroup", "matrix", "matrix2"."""
    family: str = ""
    """Whose rules choose its kernels, such as "adreno" or "mali"."""


@dataclass(frozen=True)
class TensorSpec:
    """An input or output of a model."""

    name: str
    dtype: str
    """PyTorch's name for it, as in "float32"."""
    shape: tuple[int, ...]
    """-1 where the size is dynamic."""
    shape_text: str
    """With dynamic sizes by name."""
    is_scalar: bool
    """A Python number rather than a tensor."""


@dataclass(frozen=True)
class DispatchInfo:
    kernel: str
    problem: str
    variant: str
    origin: str
    """The PyTorch modules that it came from."""
    barrier_before: bool
    workgroups: int
    flops: float
    bytes: float
    gpu_ms: float
    """In a profile: its median time when run alone."""
    registers: int | None = None
    """In a profile, where the driver tells: the registers of a thread, in the driver's own units."""
    spills: int | None = None


@dataclass(frozen=True)
class Summary:
    """The plan for one set of input shapes."""

    dispatches: list[DispatchInfo]
    pipelines: int
    segments: int
    """More than one where sizes depend on data."""
    weight_bytes: int
    state_bytes: int
    activation_bytes: int
    staging_bytes: int
    plan_hash: int
    """Equal plans give equal bits on one device and driver."""


@dataclass(frozen=True)
class Profile:
    dispatches: list[DispatchInfo]
    gpu_ms: float
    """The whole plan as it really runs."""


@dataclass(frozen=True)
class Finding:
    claim: str
    """As in "matches the reference"."""
    failure: str
    """Empty if the claim holds."""


@dataclass(frozen=True)
class Fault:
    """The first bad kernel."""

    kind: str
    """One of "wrong", "unstable" and "overflow" (of fp16)."""
    position: int
    """Among the plan's dispatches."""
    dispatch: DispatchInfo
    difference: str


@dataclass(frozen=True)
class CheckReport:
    passed: bool
    findings: list[Finding]
    fault: Fault | None
    """After a failure, unless every kernel is right and stable by itself."""
    avoided: list[DispatchInfo]
    """The faulty variants that `fix` ruled out on the way to these findings."""
    quantization_errors: list[float]
    """With `weights=`: how far that moves each output on the reference, relative to its L2 norm."""
    keep_fp32: list[str] = field(default_factory=list)
    """If fp16 is the cause of the failure: the modules to add to the option, with which the outputs match."""

    def __bool__(self) -> bool:
        return self.passed


@dataclass(frozen=True)
class CalibratedKernel:
    """One kernel at one size and precision."""

    name: str
    variants_offered: int
    variants_tried: int
    default_variant: str
    fastest_variant: str
    default_ms: float
    fastest_ms: float
    faults: list[str]
    """For each variant that is wrong or does not compile, its name and what happened."""


@dataclass(frozen=True)
class CalibrationReport:
    passed: bool
    kernels: list[CalibratedKernel]
    kernels_skipped: int
    """For lack of time."""
    seconds: float
    saved_to: str
    """Empty if the results last only as long as the device is open."""
    text: str
    """All this and the device's description, for a bug tracker."""

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        return self.text
