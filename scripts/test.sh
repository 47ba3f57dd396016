#!/usr/bin/env bash
# Installs what is missing, builds Pumice, and runs the C++ and Python tests. With --lint it runs the linters too.
set -euo pipefail
source "$(dirname "$0")/setup.sh"
cores=$(getconf _NPROCESSORS_ONLN)

lint() {
  install_packages clang-format clang-tidy
  local folders=(cli examples executorch fuzz include java python src tests)
  find "${folders[@]}" -regex '.*\.\(c\|cpp\|h\|java\)' | xargs clang-format --dry-run --Werror
  "$python" -m ruff format --check
  "$python" -m ruff check
  "$python" -m mypy
  find "${folders[@]}" -name '*.cpp' | xargs -P "$cores" -n 4 clang-tidy --quiet -p build 2> >(grep -v 'generated\.$' >&2)
}

[[ $# == 0 || $* == --lint ]] || { echo "usage: scripts/test.sh [--lint]" >&2; exit 2; }
install_packages default-jdk-headless pkg-config
use_test_driver
build_all
echo "Built after $SECONDS s"
if [[ $* == --lint ]]; then
  lint
  echo "Linted after $SECONDS s"
fi
# Each suite keeps about one core busy, so they run side by side.
LD_PRELOAD=$validation_preload ctest --test-dir build --output-on-failure >build/ctest.log 2>&1 &
unit_tests=$!
status=0
OMP_NUM_THREADS=1 "$python" -m pytest -q || status=$?
wait "$unit_tests" || status=$?
cat build/ctest.log
echo "Tested after $SECONDS s"
exit "$status"
