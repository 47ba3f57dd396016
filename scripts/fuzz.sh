#!/usr/bin/env bash
# Fuzzes the readers with libFuzzer, under ASan and UBSan. Inputs and findings stay in build/fuzz/.
#   scripts/fuzz.sh [SECONDS [NAME...]]    by default 600 s for each of fuzz/NAME_fuzzer.cpp
set -euo pipefail
source "$(dirname "$0")/setup.sh"
seconds=${1:-600}
names=("${@:2}")
((${#names[@]})) || mapfile -t names < <(basename -s _fuzzer.cpp fuzz/*_fuzzer.cpp)
[[ -x $python ]] || { echo "The seeds need PyTorch; run scripts/test.sh first" >&2; exit 2; }

install_packages clang libclang-rt-dev
CC=clang CXX=clang++ cmake -B build/fuzz -G Ninja -DPUMICE_FUZZ=ON -DPUMICE_BUILD_TESTS=OFF --log-level=WARNING
cmake --build build/fuzz --target pumice_fuzzers --parallel "$(getconf _NPROCESSORS_ONLN)"
PYTHONPATH=$PYTHONPATH:tools:tests/python "$python" fuzz/seeds.py build/fuzz/corpus
# Keeping the stack of each allocation takes a third of the time. To see those, run a finding again without this.
export ASAN_OPTIONS=malloc_context_size=0
for name in "${names[@]}"; do
  mkdir -p "build/fuzz/corpus/$name"
  "build/fuzz/fuzz/${name}_fuzzer" -max_total_time="$seconds" -timeout=20 -artifact_prefix="build/fuzz/$name-" \
    "build/fuzz/corpus/$name"
done
