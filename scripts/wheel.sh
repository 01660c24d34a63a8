#!/usr/bin/env bash
# Builds manylinux_2_28 wheels into dist/. It needs Debian or Ubuntu, and micromamba, mamba or conda.
# usage: scripts/wheel.sh [PYTHON_VERSION...]   (default: 3.10 3.11 3.12; 3.12's serves all later)
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# shellcheck source=scripts/environment.sh
source "$root/scripts/environment.sh"
# shellcheck source=scripts/wheel-libraries.sh
source "$root/scripts/wheel-libraries.sh"
set_up_wheel_libraries

(($#)) || set -- 3.10 3.11 3.12
for version; do
  build_wheel "$version" "$root/build/wheel/$version" "$root/dist"
done
