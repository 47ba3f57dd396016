#!/usr/bin/env bash
# Builds wheels into dist/ for any Linux with this machine's processor and glibc 2.28 or later, and installs what that needs.
#   scripts/wheel.sh [PYTHON...]    one for each interpreter, by default python3. That of 3.12 serves all later ones.
set -euo pipefail
interpreters=()
for name in "${@:-python3}"; do interpreters+=("$("$name" -c 'import sys; print(sys.executable)')"); done
source "$(dirname "$0")/setup.sh"
unset PYTHONPATH CMAKE_CXX_COMPILER_LAUNCHER
install_packages
use_zig
processor=$(uname -m)
build=$PWD/build-manylinux

for interpreter in "${interpreters[@]}"; do
  # The build's tools have a folder that lasts, so that the next build compiles only what has changed.
  tools=$PWD/.env/wheel-$("$interpreter" -c 'import sysconfig; print(sysconfig.get_config_var("SOABI"))')
  [[ -d $tools ]] || "$interpreter" -m venv "$tools"
  "$tools/bin/python" -m pip install -q --disable-pip-version-check -c scripts/requirements.txt nanobind scikit-build-core
  rm -rf "$build/wheel"
  # Debian keeps a part of Python's headers among the system's.
  CXXFLAGS="-idirafter /usr/include" "$tools/bin/python" -m pip wheel . --verbose --disable-pip-version-check \
    --no-deps --no-build-isolation --wheel-dir "$build/wheel" \
    --config-settings=build-dir="$build" \
    --config-settings=cmake.define.CMAKE_TOOLCHAIN_FILE="$PWD/cmake/zig.cmake" \
    --config-settings=cmake.define.PUMICE_ZIG="$zig" \
    --config-settings=cmake.define.PUMICE_ZIG_TARGET="$processor-linux-gnu.2.28" \
    --config-settings=cmake.define.PUMICE_INSTALL=OFF
  # This gives the wheel its tag, and fails if a file needs more than the tag allows.
  PATH=$PWD/.env/zig/bin:$PATH auditwheel repair --plat "manylinux_2_28_$processor" --only-plat --wheel-dir dist "$build"/wheel/*.whl
done
