"""Unpacks Debian's Mesa, and runs programs on its Vulkan drivers with a stub in place of the kernel's device."""

import os
import platform
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).parent


@dataclass(frozen=True)
class Stub:
    driver: str
    shim: str | None
    subgroup_size: int
    """What Pumice asks for there; 0 if it does not ask."""
    environment: dict[str, str] = field(default_factory=dict)
    only_on_arm: bool = False


def mali(gpu_id: str) -> Stub:
    return Stub("panfrost", "panfrost", 0, {"PAN_GPU_ID": gpu_id, "PAN_I_WANT_A_BROKEN_VULKAN_DRIVER": "1"}, True)


STUBS = {
    **{f"adreno{n}": Stub("freedreno", "freedreno", 0, {"FD_GPU_ID": str(n)}) for n in (618, 660, 730, 740, 750, 830)},
    **{
        f"amd-{n}": Stub("radeon", "amdgpu", 32, {"AMDGPU_GPU_ID": n})
        for n in ("navi21", "navi31", "strix1", "gfx1201")
    },
    **{f"amd-{n}": Stub("radeon", "amdgpu", 64, {"AMDGPU_GPU_ID": n}) for n in ("vega10", "renoir")},
    "apple-m1": Stub("asahi", "asahi", 32),
    "intel-tgl": Stub("intel", None, 8, {"STUB_GPU_PCI_ID": "9a49"}),
    "intel-dg2": Stub("intel", None, 8, {"STUB_GPU_PCI_ID": "56a0"}),
    "mali-g610": mali("a867"),
    "mali-g720": mali("c800:4"),
    "mali-g725": mali("d800:4"),
}


class Mesa:
    """The drivers of one Debian suite, for the processor that a stub needs. It takes about 350 MB in `cache`."""

    def __init__(self, stub: Stub, suite: str, cache: Path) -> None:
        self.stub = stub
        self.cpu = "aarch64" if stub.only_on_arm else platform.machine()
        self.root = cache.resolve() / f"{suite}-{self.cpu}"
        self.libraries = self.root / "usr/lib" / f"{self.cpu}-linux-gnu"
        if not self.root.exists():
            self.unpack(suite)

    def unpack(self, suite: str) -> None:
        partial = self.root.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.parent.mkdir(parents=True, exist_ok=True)
        architecture = {"x86_64": "amd64", "aarch64": "arm64"}[self.cpu]
        call = ["mmdebstrap", "--quiet", "--variant=extract", f"--architectures={architecture}"]
        # It does not read the machine's own setting, which may accept a mirror that lags.
        lag = subprocess.check_output(["apt-config", "dump", "Acquire::Check-Valid-Until"], text=True).strip()
        call += [f"--aptopt={lag}"] if lag else []
        subprocess.run([*call, "--include=mesa-vulkan-drivers,mesa-drm-shim,libvulkan1", suite, partial], check=True)
        partial.rename(self.root)

    def built(self, name: str, *flags: str) -> Path:
        source, result = HERE / f"{name}.c", self.root / name
        if not result.exists() or result.stat().st_mtime < source.stat().st_mtime:
            headers = ["-idirafter", "/usr/include", "-idirafter", "/usr/include/libdrm"]
            subprocess.run([f"{self.cpu}-linux-gnu-gcc", "-fPIC", *flags, *headers, source, "-o", result], check=True)
        return result

    def run(self, program: Path, *arguments: str | Path) -> str:
        """Returns the program's output. It starts under the drivers' own dynamic loader, as they need a newer glibc."""
        shim = (
            self.libraries / f"lib{self.stub.shim}_noop_drm_shim.so"
            if self.stub.shim
            else self.built("intel_shim", "-shared")
        )
        emulator = [] if self.cpu == platform.machine() else ["qemu-aarch64", "-cpu", "cortex-a72"]
        loader = next(self.libraries.glob("ld-linux-*"))
        manifest = next((self.root / "usr/share/vulkan/icd.d").glob(f"{self.stub.driver}_icd*.json"))
        settings = {"VK_DRIVER_FILES": str(manifest), "NODEVICE_SELECT": "1", "MESA_SHADER_CACHE_DISABLE": "true"}
        call = [*emulator, loader, "--library-path", self.libraries, "--preload", shim, program, *arguments]
        return subprocess.check_output(
            list(map(str, call)), env=os.environ | settings | self.stub.environment, text=True
        )

    def compile(self, kernels: list[Path]) -> None:
        """Writes each kernel's statistics and machine code beside it."""
        self.run(self.built("replay"), str(self.stub.subgroup_size), *kernels)
