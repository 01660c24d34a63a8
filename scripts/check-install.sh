#!/usr/bin/env bash
# Installs the Python package into a new virtual environment, and uses it there as a new user would.
# usage: scripts/check-install.sh wheel | git [PYTHON] [REQUIREMENT...]
#   wheel: the one in dist/ that suits PYTHON.  git: HEAD, built by pip from the system's libraries.
#   The requirements are installed beside it (default: torch torchvision opencv-python-headless pyarrow).
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH

how=${1:?give wheel or git}
"${2:-python3}" -m venv venv
export PATH=$work/venv/bin:$PATH
(($# > 2)) || set -- "" "" torch torchvision opencv-python-headless pyarrow
pip install --quiet --no-compile "${@:3}"
if [[ $how == wheel ]]; then
  pip install --quiet --no-index --find-links "$root/dist" headrace
else
  pip install --quiet "git+file://$root@$(git -C "$root" rev-parse HEAD)"
fi
python "$root/tests/consumer/use_python.py"

# The wheel has no Arrow of its own, so its command reads Parquet through pyarrow.
if python -c 'import pyarrow' 2>/dev/null; then
  cp -r "$root/tests/golden/arrow-v1/hub" .
  printf '%s\n' --- 'configs: [{config_name: a, data_files: [{split: half, path: data/*-00000-*}]}]' --- \
    >hub/README.md
  headrace write hub half.hr --split half
  python -c 'import headrace as h; assert len(list(h.Dataset("hub", split="half"))) == len(h.Dataset("half.hr"))'
fi
