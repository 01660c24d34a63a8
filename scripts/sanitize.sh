#!/usr/bin/env bash
# Runs the core's tests under sanitizers: scripts/sanitize.sh asan|tsan
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

export HEADRACE_PRESET=${1:?give asan or tsan}
export TSAN_OPTIONS="halt_on_error=1 die_after_fork=0 suppressions=$PWD/tests/support/tsan.supp"
tests=(core_test)
[[ $1 == asan ]] && tests+=(codecs_test) # The codecs start no threads.

# The build folder is known only inside ./run. GCC's runtimes fail under wide address randomization.
# shellcheck disable=SC2016
./run bash -ec 'ninja -C "$HEADRACE_BUILD_DIR" -j "$(nproc)" --quiet "$@"
  fixed=(setarch --addr-no-randomize)
  "${fixed[@]}" true 2>/dev/null || fixed=()
  for test; do "${fixed[@]}" "$HEADRACE_BUILD_DIR/tests/$test" --gtest_brief=1; done' - "${tests[@]}"
