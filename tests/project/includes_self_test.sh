#!/usr/bin/env bash
# includes.sh must fail on each kind of fault, and say which.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT

# expect MESSAGE COMMAND: the command spoils a fresh copy of the source.
expect() {
    local said
    rm -rf "${copy:?}"/*
    cp -r "$root"/{examples,include,launch,library,models,parallel,runtime} "$copy"
    (cd "$copy" && eval "$2")
    if said=$("$root/tests/project/includes.sh" "$copy" 2>&1) || [[ $said != *"$1"* ]]; then
        echo "after '$2' it should fail with '$1', and says: $said"
        exit 1
    fi
}

expect "a folder is gone: launch/report" 'mv launch/report launch/pages'
expect "no place among the layers: serving/server.c" 'mkdir serving && echo >serving/server.c'
expect "no place among the layers: launch/new/thing.c" 'mkdir launch/new && echo >launch/new/thing.c'
expect "an include points up" 'echo "#include \"launch/job/job.h\"" >>models/graph.c'
expect "modules include each other" 'echo "#include \"models/pass.h\"" >>models/graph.c'
expect "more than 15 modules: parallel/layout" 'echo | tee parallel/layout/{a..p}.c'
expect "a Linux-only call" 'echo "#include <sys/prctl.h>" >>launch/run/run_training.c'
