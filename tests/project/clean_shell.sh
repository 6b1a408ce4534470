#!/usr/bin/env bash
# Types what the quickstart ends by suggesting, in a shell that knows nothing, and checks the promises of the
# README: the accuracy, and the same losses from a pipeline.
set -euo pipefail
cd "$(dirname "$0")/../.."
python=$1
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

# What finds the data set and a cluster's MPI stays; all that would hide a gap in scripts/env goes.
typed() {
    env -i HOME="$HOME" PATH="$(dirname "$PTRAIN_MPIRUN"):/usr/bin:/bin" TMPDIR="$scratch" \
        ${PTRAIN_DATA:+"PTRAIN_DATA=$PTRAIN_DATA"} bash --norc --noprofile -e <<<"$1"
}

grep -qx '    \. scripts/env' scripts/quickstart
sed 's/^mode = data/mode = model/' configs/mlp.ini >"$scratch/pipeline.ini"
typed ". scripts/env
mpirun -np 4 ptrain configs/mlp.ini output.dir=$scratch/data output.log_every=1 </dev/null
mpirun -np 4 ptrain $scratch/pipeline.ini output.dir=$scratch/model output.log_every=1 </dev/null &
until (( \$(cat $scratch/model/metrics.jsonl 2>/dev/null | wc -l) >= 20 )); do kill -0 \$!; sleep 0.1; done
kill -USR1 \$!
wait \$! || [[ \$? == 138 ]]"

"$python" - "$scratch/data" "$scratch/model" <<'PYTHON'
import json
import sys
from pathlib import Path

summaries = [json.loads(Path(folder, "details.json").read_text()) for folder in sys.argv[1:]]
assert [summary["layout"]["stages"] for summary in summaries] == [1, 4]
assert summaries[0]["test_accuracy"] >= 0.8833, summaries[0]
# Adam amplifies rounding over a long run, so only its start is held to the tolerance.
data, model = (Path(folder, "metrics.jsonl").read_text().splitlines()[:20] for folder in sys.argv[1:])
for first, second in zip(data, model, strict=True):
    assert abs(json.loads(first)["loss"] - json.loads(second)["loss"]) < 1e-4, (first, second)
PYTHON
