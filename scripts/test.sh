#!/usr/bin/env bash
# Installs what is missing, builds Pumice, and runs the C++ and Python tests. With --lint it runs the linters too.
set -euo pipefail
source "$(dirname "$0")/setup.sh"
cores=$(getconf _NPROCESSORS_ONLN)

# Without bytecode, each process that imports PyTorch compiles it again.
unset PYTHONDONTWRITEBYTECODE
export PYTHONPYCACHEPREFIX=$PWD/.env/bytecode
# Each test has a cache folder of its own, but all share the driver's machine code.
export MESA_SHADER_CACHE_DIR=$PWD/.env/machine-code

folders=(cli examples executorch fuzz include java python src tests tools)

lint() {
  find "${folders[@]}" -regex '.*\.\(c\|cpp\|h\|java\)' | xargs clang-format --dry-run --Werror
  "$python" -m ruff format --check
  "$python" -m ruff check
  "$python" -m mypy
  # It fills the cores that the tests leave idle.
  nice "$python" scripts/tidy.py build "${clang_tidy[@]}"
}

# Most of a test's time is lavapipe's compiler, which takes half as long for vectors of 128 bits. It then has no
# cooperative matrices, so the tests that can use those run at its full width.
narrow() { LP_NATIVE_VECTOR_WIDTH=128 MESA_SHADER_CACHE_DIR=$MESA_SHADER_CACHE_DIR-128 "$@"; }

cpp_tests() {
  export LD_PRELOAD=$validation_preload
  local tests=(build/tests/pumice_tests --gtest_brief=1) status=0
  local wide='*_matrix:Fragments*:HostIoTest.AnInput*:Matrix2.CasesMatchTheReference'
  "${tests[@]}" --gtest_filter="$wide" || status=$?
  narrow "${tests[@]}" --gtest_filter="-$wide" || status=$?
  return "$status"
}

python_tests() { OMP_NUM_THREADS=1 "$python" -m pytest -q --durations=8 "$@"; }

# Starts a job, whose output is shown when all have ended.
jobs=()
declare -A process_of
start() {
  local name=$1
  shift
  (trap 'echo "$name took $((SECONDS - began)) s"' EXIT; began=$SECONDS; "$@") >"build/$name.log" 2>&1 &
  jobs+=("$name")
  process_of[$name]=$!
}

[[ $# == 0 || $* == --lint ]] || { echo "usage: scripts/test.sh [--lint]" >&2; exit 2; }
install_packages default-jdk-headless pkg-config mmdebstrap libdrm-dev spirv-cross
[[ $* != --lint ]] || use_linters
use_test_driver
build_all
echo "Built after $SECONDS s"
start cpp cpp_tests
start python narrow python_tests -m 'not fp16' --numprocesses "$((cores > 2 ? cores - 1 : 2))" --dist loadfile
start python-fp16 python_tests -m fp16
[[ $* != --lint ]] || start lint lint
status=0
for name in "${jobs[@]}"; do
  wait "${process_of[$name]}" || status=$?
  cat "build/$name.log"
done
echo "Finished after $SECONDS s, with status $status"
exit "$status"
