#!/usr/bin/env bash
# Builds and runs tests/consumer outside the tree, as a user's project. Start it through ./run.
# usage: scripts/check-consumer.sh package [torch] [trainer]   installs this build, and moves it
#        scripts/check-consumer.sh subdirectory | fetch        compiles the core again (fetch: HEAD's)
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
how=${1:-package}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -r "$root/tests/consumer" "$work/source"

# refuse FAULT GREP_ARGUMENT...
refuse() { if grep "${@:2}"; then echo "check-consumer: $1" >&2 && exit 1; fi; }

if [[ $how == package ]]; then
  cmake --install "${HEADRACE_BUILD_DIR:?start this through ./run}" --prefix "$work/first" >/dev/null
  mv "$work/first" "$work/moved"
  refuse "the package holds a path of this machine" -rE "[\";:]/[a-z]+/" "$work"/moved/lib*/cmake
  refuse "a public header shows a private library" -rE 'png_|tiffio|hwy|fmt[/:]' "$work/moved/include"
  "$work/moved/bin/headrace" --help >/dev/null
  components=${*:2}
  options=(-DCMAKE_PREFIX_PATH="$work/moved" -DCOMPONENTS="${components// /;}")
else
  options=(-DHEADRACE_SOURCE="$root" -DHEADRACE_COMMIT="$(git -C "$root" rev-parse HEAD)")
fi

cmake -S "$work/source" -B "$work/build" -G Ninja --log-level=WARNING --no-warn-unused-cli -DHOW="$how" "${options[@]}" \
  -DCMAKE_CXX_COMPILER_LAUNCHER="$(command -v ccache)" -DCMAKE_EXPORT_COMPILE_COMMANDS=ON
refuse "a flag of Headrace's reached its user" -E '"command".* -[WfOm].*use_headrace' "$work/build/compile_commands.json"
cmake --build "$work/build" -j "${CMAKE_BUILD_PARALLEL_LEVEL:-2}"
ctest --test-dir "$work/build" --output-on-failure --no-tests=error
