#!/usr/bin/env bash
# Installs what is missing, builds Pumice, and runs the C++ and Python tests. With --lint it runs the linters too.
set -euo pipefail
source "$(dirname "$0")/setup.sh"
cores=$(getconf _NPROCESSORS_ONLN)

folders=(cli examples executorch fuzz include java python src tests)

quick_lint() {
  install_packages clang-format clang-tidy
  find "${folders[@]}" -regex '.*\.\(c\|cpp\|h\|java\)' | xargs clang-format --dry-run --Werror
  "$python" -m ruff format --check
  "$python" -m ruff check
  "$python" -m mypy
}

tidy() {
  # Clang cannot read GCC's precompiled headers. Without them, a missing #include shows too.
  mkdir -p build/tidy
  sed -E 's/ -Winvalid-pch -include [^ ]+//' build/compile_commands.json >build/tidy/compile_commands.json
  find "${folders[@]}" -name '*.cpp' | xargs -P "$((cores > 2 ? cores - 1 : 1))" -n 4 clang-tidy --quiet -p build/tidy
}

[[ $# == 0 || $* == --lint ]] || { echo "usage: scripts/test.sh [--lint]" >&2; exit 2; }
install_packages default-jdk-headless pkg-config
use_test_driver
build_all
echo "Built after $SECONDS s"
# The Python tests keep about one core busy, so the rest runs beside them.
pending=()
: >build/tidy.log
if [[ $* == --lint ]]; then
  quick_lint
  tidy >build/tidy.log 2>&1 &
  pending+=($!)
fi
LD_PRELOAD=$validation_preload ctest --test-dir build --output-on-failure >build/ctest.log 2>&1 &
pending+=($!)
status=0
OMP_NUM_THREADS=1 "$python" -m pytest -q || status=$?
for job in "${pending[@]}"; do
  wait "$job" || status=$?
done
sed '/generated\.$/d' build/tidy.log
cat build/ctest.log
echo "Finished after $SECONDS s, with status $status"
exit "$status"
