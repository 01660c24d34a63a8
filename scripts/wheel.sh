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
unset PYTHONPATH

env=$(cd "$root/.env" && pwd -P)
work=$root/build/wheel
rm -rf "$work/licenses" && mkdir -p "$work/licenses"
cp -r "$env"/wheel-{curl,debian,opencv}/licenses/* "$env/wheel/share/licenses/libstdc++" "$work/licenses"
for package in bzip2 cli11 libarchive libjpeg-turbo liblzma libpng libwebp-base lz4-c \
  nlohmann_json openssl xxhash zstd; do
  copy_conda_license "$env/wheel" "$package" "$work/licenses"
done

# From a static libarchive, only the formats in use come along, and only the libraries for those.
# -lgcc takes the newer arithmetic helpers statically, and leaves unwinding to the system's libgcc_s.
options=(
  -DLibArchive_LIBRARY="$env/wheel/lib/libarchive.a"
  -DCMAKE_CXX_STANDARD_LIBRARIES="-lbz2 -llzma -lzstd -lcrypto -lz -lgcc"
  -DHEADRACE_LICENSES="$work/licenses"
)
export LDFLAGS="-static-libstdc++ -Wl,--as-needed,--gc-sections"

(($#)) || set -- 3.10 3.11 3.12
for version; do
  once "$env/wheel-python$version" conda_install "python=$version" pip 'nanobind=2.12.*' \
    'scikit-build-core=1.1.*'
  copy_conda_license "$env/wheel-python$version" nanobind "$work/licenses"
  rm -rf "$work/unrepaired"
  "$env/wheel-python$version/bin/python" -m pip wheel --quiet --no-deps --no-build-isolation \
    --wheel-dir "$work/unrepaired" -C build-dir="$work/$version" "${options[@]/#/-Ccmake.args=}" "$root"
  auditwheel repair --plat "manylinux_2_28_$(uname -m)" --only-plat --wheel-dir "$root/dist" \
    "$work"/unrepaired/*.whl
done
