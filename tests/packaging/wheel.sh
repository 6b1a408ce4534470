#!/usr/bin/env bash
# A wheel built from the checkout works by itself, in a new venv and far from its sources. $1 is a Python.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PTRAIN_PROGRAM

"$1" -m venv venv
options=$(grep -v '^-G\|CUDA' "$root/.tools/cmake-options" 2>/dev/null | paste -sd ';' || true)
SKBUILD_CMAKE_ARGS="$options;-DPTRAIN_CUDA=OFF" venv/bin/pip wheel -q --no-deps "$root"
venv/bin/pip install -q ./ptrain-*.whl

native=$(echo venv/lib/python3*/site-packages/ptrain/_native)
ldd "$native/bin/ptrain" >libraries
for library in libdnnl libcrypto libcurl libgomp; do
    grep -q "$library.* => .*/_native/" libraries || { echo "$library isn't the wheel's own" && exit 1; }
done
venv/bin/ptrain -n 2 "$native/share/ptrain/configs/table.ini" train.steps=5
venv/bin/python - <<'PYTHON'
import ssl  # whose OpenSSL may be another
import sys

import numpy as np
import ptrain

x = np.random.default_rng(0).normal(size=(256, 4))
run = ptrain.train(data=(x, x[:, 0] > 0), layers={"fc": "linear 2"}, train={"steps": 50, "lr": 0.1}, workers=2)
assert (run.predict(x).argmax(1) == (x[:, 0] > 0)).mean() > 0.9
assert isinstance(run.state_dict()["fc.weight"], np.ndarray) and "torch" not in sys.modules
PYTHON
