#!/usr/bin/env bash
# Runs the core's tests under sanitizers: scripts/sanitize.sh asan|tsan [--build-only]
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

export HEADRACE_PRESET=${1:?give asan or tsan}
export TSAN_OPTIONS="halt_on_error=1 die_after_fork=0 suppressions=$PWD/tests/support/tsan.supp"
tests=(base_test formats_test loader_test)
[[ $1 == asan ]] && tests+=(codecs_test transforms_test) # These test nothing about threads.

build=$(./run printenv HEADRACE_BUILD_DIR)
grep -q '^HEADRACE_HAS_KERNELS:.*=ON' "$build/CMakeCache.txt" && tests+=(gpu_test gpu_loader_test)
./run ninja -C "$build" -j "$(nproc)" --quiet "${tests[@]}"
[[ ${2:-} == --build-only ]] && exit

fixed=(setarch --addr-no-randomize)  # GCC's runtimes fail under wide address randomization.
"${fixed[@]}" true 2>/dev/null || fixed=()
for test in "${tests[@]}"; do ./run "${fixed[@]}" "$build/tests/$test" --gtest_brief=1; done
