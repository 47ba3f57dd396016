# Steps that the other scripts share; source it. Each does nothing if its work is already done.
# What they make stays in .env/ and build/, apart from Debian's packages.
# PUMICE_PYTHON names an interpreter with scripts/requirements.txt and ExecuTorch, to use in place of .env/python.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
python=${PUMICE_PYTHON:-$PWD/.env/python/bin/python}
export PYTHONPATH=$PWD/build/python${PYTHONPATH:+:$PYTHONPATH}
# The wheel's build finds the library's objects in this cache, if it names the same compiler and the same folder.
export CXX=${CXX:-c++} CCACHE_DIR=${CCACHE_DIR:-$PWD/.env/ccache}
export CCACHE_BASEDIR=$PWD CCACHE_NOHASHDIR=1 CCACHE_DEPEND=1 CCACHE_SLOPPINESS=pch_defines,time_macros

# Installs what the build needs, and the Debian packages that are given.
install_packages() {
  local wanted=(g++ cmake ninja-build ccache python3-dev python3-venv libvulkan-dev spirv-headers libfmt-dev
    nlohmann-json3-dev libcli11-dev libgtest-dev libflatbuffers-dev flatbuffers-compiler libprotozero-dev
    libxxhash-dev libvulkan1 mesa-vulkan-drivers "$@")
  if ! command -v apt-get >/dev/null; then
    echo "There is no apt-get, so these or their equivalents must be installed already: ${wanted[*]}" >&2
    return
  fi
  local missing=() sudo=() package
  for package in "${wanted[@]}"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || sudo=(sudo)
  echo "Installing ${missing[*]}" >&2
  "${sudo[@]}" apt-get update -qq
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}" >/dev/null
}

# Builds into build/, while PyTorch downloads.
build_all() {
  local installing=
  if [[ -z ${PUMICE_PYTHON:-} ]] && ! cmp -s scripts/requirements.txt .env/requirements.txt; then
    echo "Installing PyTorch and the other Python packages into .env/python (about 5 GB)" >&2
    python3 -m venv .env/python
    "$python" -m pip install -q --no-compile --no-deps "$(grep ^nanobind scripts/requirements.txt)" executorch~=1.4.1
    "$python" -m pip install -q --no-compile --no-warn-conflicts -r scripts/requirements.txt && cp scripts/requirements.txt .env/ &
    installing=$!
  fi
  if command -v ccache >/dev/null; then export CMAKE_CXX_COMPILER_LAUNCHER=ccache; fi
  cmake --preset release --log-level=WARNING -DPUMICE_BUILD_PYTHON=ON -DPUMICE_BUILD_EXECUTORCH=ON \
    -DPython_EXECUTABLE="$python" >/dev/null
  cmake --build build --parallel "$(getconf _NPROCESSORS_ONLN)" "$@"
  [[ -z $installing ]] || wait "$installing"
}

# Sets `zig` to the program of PyPI's ziglang, for cmake/zig.cmake. auditwheel is beside it, in .env/zig/bin.
use_zig() {
  local prefix=$PWD/.env/zig wanted=(ziglang~=0.17.1 'auditwheel>=6' patchelf)
  if [[ $(cat "$prefix/installed" 2>/dev/null) != "${wanted[*]}" ]]; then
    echo "Installing Zig into .env/zig" >&2
    python3 -m venv "$prefix"
    "$prefix/bin/python" -m pip install -q --no-compile "${wanted[@]}"
    echo "${wanted[*]}" >"$prefix/installed"
  fi
  zig=$("$prefix/bin/python" -c 'import ziglang; print(ziglang.__path__[0])')/zig
  export ZIG_GLOBAL_CACHE_DIR=$prefix/cache ZIG_LOCAL_CACHE_DIR=$prefix/cache
}

# conda-forge's lavapipe has cooperative matrices, and its validation tools know them. Debian 12's do not.
use_test_driver() {
  validation_preload=
  local prefix=$PWD/.env/vulkan
  local packages=(mesa-lavapipe=26.2 vulkan-validation-layers=1.4 spirv-tools)
  if [[ ! -x $prefix/bin/spirv-val ]] && command -v micromamba >/dev/null; then
    echo "Installing lavapipe and Vulkan's validation tools into .env/vulkan" >&2
    micromamba create -q -y -p "$prefix" -c conda-forge "${packages[@]}" >/dev/null
  fi
  if [[ ! -x $prefix/bin/spirv-val ]]; then
    echo "There is no micromamba, so the tests use the system's driver and name the tiers that they skip" >&2
    install_packages vulkan-validationlayers spirv-tools
    return
  fi
  # The layer's manifest gives no folder for its library.
  mkdir -p "$prefix/layers"
  sed "s|\"libVkLayer|\"$prefix/lib/libVkLayer|" "$prefix/share/vulkan/explicit_layer.d/VkLayer_khronos_validation.json" \
    >"$prefix/layers/validation.json"
  export VK_LAYER_PATH=$prefix/layers PATH=$prefix/bin:$PATH
  # The layer needs a newer C++ runtime than Debian 12's, which a program would load first.
  validation_preload=$prefix/lib/libstdc++.so.6
  local drivers=("$prefix"/share/vulkan/icd.d/lvp_icd.*.json)
  [[ -n ${PUMICE_TEST_DEVICE:-} ]] || export VK_DRIVER_FILES=${drivers[0]}
}

# Sets `clang_tidy` to the arguments of scripts/tidy.py. Debian 12's clang-tidy walks the system headers of every file,
# which takes most of its time. conda-forge's does not.
use_linters() {
  install_packages clang-format
  local prefix=$PWD/.env/clang
  if [[ ! -x $prefix/bin/clang-22 ]] && command -v micromamba >/dev/null; then
    echo "Installing clang-tidy into .env/clang" >&2
    micromamba create -q -y -p "$prefix" -c conda-forge clang-tools=22 clang-22 >/dev/null
  fi
  clang_tidy=("$prefix/bin/clang-tidy" "$prefix/bin/clang++-22")
  [[ -x $prefix/bin/clang-22 ]] && return
  install_packages clang-tidy
  clang_tidy=(clang-tidy)
}
