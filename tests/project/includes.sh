#!/usr/bin/env bash
# Includes point down the list of folders, no modules form a circle, no folder is a heap, and outside libraries stay
# behind the files that wrap them. It checks the tree at $1, or this one.
set -euo pipefail
cd "${1:-$(dirname "$0")/../..}"

# From the top. Folders on one line may include each other's modules; one that isn't listed goes with its parent.
layers=(
    "launch/cli launch/parquet"
    library
    launch/bench
    launch/run
    launch/report
    launch/train
    launch/planning
    launch/selftest
    launch/job
    launch/config
    parallel/checkpoint
    parallel/planner
    parallel/executor
    parallel/program
    "parallel/layout parallel/placement"
    parallel/comm
    models
    runtime/data
    runtime/io
    "runtime/device runtime/kernels runtime/memory runtime/cpu runtime/cuda"
    runtime/base
)
most_modules=15
product=(library launch parallel models runtime)
faults=0

fault() {
    printf '%s\n' "$@"
    faults=1
}

read -ra listed <<<"${layers[*]}"
for folder in "${listed[@]}" include examples; do
    [[ -d $folder ]] || fault "a folder is gone: $folder"
done
((faults == 0)) || exit 1
mapfile -t sources < <(find . \( -name '.?*' -o -path './build*' -o -path ./tests -o -path ./include -o -path ./examples \
    -o -path ./bench -o -path ./cmake -o -path ./configs -o -path ./packaging \) -prune \
    -o -regex '.*\.\(c\|h\|cu\|cuh\)' -printf '%P\n' | sort)

# A module is the files that differ only in their suffix. This prints an edge for each include between two.
edges=$(awk -v layers="$(printf '%s\n' "${layers[@]}")" -v most="$most_modules" '
    function folder_of(path) { return sub("/[^/]*$", "", path) ? path : "" }
    function module_of(path) { sub(/\.[a-z]+$/, "", path); return path }
    function depth_of(path) {
        while (path != "" && !(path in depth)) path = folder_of(path)
        return path == "" ? 0 : depth[path]
    }
    function complain(text) { print text > "/dev/stderr"; has_failed = 1 }
    BEGIN {
        for (line = split(layers, lines, "\n"); line > 0; line--)
            for (i = split(lines[line], folders, " "); i > 0; i--) depth[folders[i]] = line
    }
    FNR == 1 {
        if (!depth_of(FILENAME)) complain("its folder has no place among the layers: " FILENAME)
        if (!seen[module_of(FILENAME)]++ && ++modules[folder_of(FILENAME)] == most + 1)
            complain("more than " most " modules: " folder_of(FILENAME))
    }
    /^#include "/ {
        split($0, parts, "\"")
        if (depth_of(parts[2]) < depth_of(FILENAME)) complain("an include points up: " FILENAME ": " $0)
        print module_of(FILENAME), module_of(parts[2])
    }
    END { exit has_failed }' "${sources[@]}") || faults=1
circles=$(tsort <<<"$edges" 2>&1 >/dev/null) || fault "modules include each other:" "$circles"

# forbid REASON PATTERN ALLOWED FOLDER...: no file but those that match ALLOWED has a line with PATTERN.
forbid() {
    local reason=$1 pattern=$2 allowed=$3 found
    shift 3
    found=$(grep -rnE "$pattern" "$@" | grep -vE "^($allowed)" || true)
    [[ -z $found ]] || fault "$reason:" "$found"
}

forbid "an include points up" '#include <ptrain\.h>' library/ "${product[@]}"
forbid "the public header or an example reaches inside" '#include ("|<(mpi|cuda|nccl))' '$^' include examples
forbid "a platform is named outside its folder" '#include "runtime/cuda/' \
    'runtime/cuda/|runtime/device/kernel_work.c|parallel/comm/nccl/' "${product[@]}"
forbid "a model knows a back end" '#include "runtime/(cpu|cuda)/' '$^' models
forbid "oneDNN outside its back end" '#include <(oneapi/|dnnl|omp\.h)' runtime/cpu/ "${product[@]}"
forbid "CUDA outside its back end" '#include <(cuda|cublas|cudnn|nvtx|nvml)' runtime/cuda/ "${product[@]}"
forbid "MPI outside its wrapper" '#include <mpi\.h>' parallel/comm/world.c "${product[@]}"
forbid "NCCL outside its wrapper" '#include <nccl\.h>' parallel/comm/nccl/ "${product[@]}"
forbid "a Linux-only call outside its file" \
    '"/(proc|sys)/|<(sys/(prctl|signalfd|epoll|syscall)|linux/.*|link)\.h>|_affinity_np|sched_[gs]etaff|F_OFD_|MADV_|CLOCK_BOOTTIME' \
    'runtime/base/linux.c|launch/parquet/' "${product[@]}"
forbid "a conditional for a back end" '^\s*#\s*if.*(CUDA|NCCL|DNNL)' 'runtime/(cpu|cuda)/|parallel/comm/nccl/' "${product[@]}"
forbid "the library prints or exits" '\b(printf|puts|exit)\(|\b(stdout|stderr)\b' 'launch/(cli|parquet)/' "${product[@]}"
exit "$faults"
