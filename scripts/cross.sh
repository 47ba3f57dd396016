#!/usr/bin/env bash
# Builds for another platform on Debian 12, and installs what that needs.
#   aarch64 [gtest flags]   also runs a small convolutional network and the C++ tests under qemu, on Arm's lavapipe
#   mingw                   builds for Windows, and runs that network under Wine, on this machine's lavapipe
#   macos                   compiles and links the library and the commands for Apple silicon, with Zig; runs nothing
set -euo pipefail
source "$(dirname "$0")/setup.sh"
network=$PWD/tests/fixtures/executorch/1.4/convolutional-cpu.pte

build_preset() {
  cmake --log-level=WARNING -DCMAKE_CXX_COMPILER_LAUNCHER=ccache --preset "$@" >/dev/null
  cmake --build --preset "$1" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(getconf _NPROCESSORS_ONLN)}"
}

test_aarch64() {
  install_packages g++-aarch64-linux-gnu qemu-user mmdebstrap spirv-tools
  # Arm's packages are only unpacked, in a folder of their own. They are Debian 13's, since the LLVM 15 under Debian 12's
  # lavapipe aborts on Arm when it compiles an fp16 kernel.
  local root=$PWD/.env/aarch64
  if [[ ! -d $root ]]; then
    echo "Unpacking Debian's arm64 lavapipe into .env/aarch64" >&2
    mkdir -p .env
    rm -rf "$root.partial"
    mmdebstrap --quiet --variant=extract --architectures=arm64 \
      --include=mesa-vulkan-drivers,libvulkan1,libstdc++6 trixie "$root.partial"
    ln -sT usr/lib "$root.partial/lib"
    mv "$root.partial" "$root"
  fi
  build_preset aarch64 -DPUMICE_BUILD_TESTS=ON -DCMAKE_DISABLE_FIND_PACKAGE_GTest=ON \
    -DFETCHCONTENT_SOURCE_DIR_GTEST=/usr/src/googletest -DBUILD_GMOCK=OFF

  unset VK_LAYER_PATH VK_ICD_FILENAMES
  export VK_DRIVER_FILES=$root/usr/share/vulkan/icd.d/lvp_icd.json QEMU_LD_PREFIX=$root
  # The default processor's pointer authentication is slow to emulate.
  export QEMU_CPU=cortex-a72
  qemu-aarch64 build-aarch64/pumice check "$network" --repeat 2 --no-cache
  PUMICE_TEST_SCALE=${PUMICE_TEST_SCALE:-0.01} qemu-aarch64 build-aarch64/tests/pumice_tests "$@"
}

test_mingw() {
  install_packages g++-mingw-w64-x86-64-posix wine wine64 xvfb xauth
  build_preset mingw
  export WINEPREFIX=$PWD/.env/wine WINEDEBUG=-all
  local folder=$PWD/build-mingw/run
  rm -rf "$folder"
  mkdir -p .env "$folder"
  head -c $((3 * 8 * 8 * 4)) /dev/zero >"$folder/input.raw"
  # Wine's Vulkan needs a display. The paths start with a slash, as options may on Windows.
  xvfb-run -a wine build-mingw/pumice.exe check "$network" --repeat 2 --no-cache
  wineserver --wait
  xvfb-run -a wine build-mingw/pumice.exe run "$network" --input "$folder/input.raw" --output "$folder" --cache-dir "$folder/cache"
  test -s "$folder/0.npy"
}

link_macos() {
  install_packages file
  use_zig
  # Zig has a cache of its own.
  build_preset macos-cross -DPUMICE_ZIG="$zig" -DCMAKE_CXX_COMPILER_LAUNCHER=
  local product
  for product in libpumice.dylib pumice pumice-runner; do
    file --dereference "build-macos/$product" | grep 'Mach-O 64-bit arm64'
  done
}

case ${1:-} in
  aarch64) test_aarch64 "${@:2}" ;;
  mingw) test_mingw ;;
  macos) link_macos ;;
  *)
    echo "usage: scripts/cross.sh aarch64|mingw|macos" >&2
    exit 2
    ;;
esac
