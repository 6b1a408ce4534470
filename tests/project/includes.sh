#!/usr/bin/env bash
# Includes point down the list of rooms only, and outside libraries stay behind the files that wrap them.
set -euo pipefail
cd "$(dirname "$0")/../.."

faults=0
# forbid REASON PATTERN ALLOWED FOLDER...: no file but those that match ALLOWED has a line with PATTERN.
forbid() {
    local reason=$1 pattern=$2 allowed=$3 found
    shift 3
    if found=$(grep -rnE "$pattern" "$@" | grep -vE "^($allowed)"); then
        printf '%s:\n%s\n' "$reason" "$found"
        faults=1
    fi
}

product=(library launch parallel models runtime)
forbid "an include points up" '#include "(library|launch|parallel|models|tests)/' '$^' runtime
forbid "an include points up" '#include "(library|launch|parallel|tests)/' '$^' models
forbid "an include points up" '#include "(library|launch|tests)/' '$^' parallel
forbid "an include points up" '#include "(tests|launch/program)/' launch/program/ library launch
forbid "an include points up" '#include ("library/|<ptrain\.h>)' '$^' launch parallel models runtime
forbid "the public header or an example reaches inside" '#include ("|<(mpi|cuda|nccl))' '$^' include examples
forbid "a model knows a back end" '#include "runtime/(cpu|cuda)/' '$^' models
forbid "oneDNN outside its back end" '#include <(oneapi/|dnnl|omp\.h)' runtime/cpu/ "${product[@]}"
forbid "CUDA outside its back end" '#include <(cuda|cublas|cudnn|nvtx|nvml)' runtime/cuda/ "${product[@]}"
forbid "MPI outside its wrapper" '#include <mpi\.h>' parallel/world.c "${product[@]}"
forbid "NCCL outside its wrapper" '#include <nccl\.h>' parallel/nccl/ "${product[@]}"
forbid "a conditional for a back end" '^\s*#\s*if.*(CUDA|NCCL|DNNL)' 'runtime/(cpu|cuda)/|parallel/nccl/' "${product[@]}"
forbid "the library prints or exits" '\b(printf|puts|exit)\(|\b(stdout|stderr)\b' launch/program/ "${product[@]}"
exit "$faults"
