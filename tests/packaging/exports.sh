#!/usr/bin/env bash
# usage: exports.sh LIBRARY. It exports the functions that include/ptrain.h declares, and nothing else.
# shellcheck source=tests/packaging/common.sh
. "$(dirname "$0")/common.sh"

nm --dynamic --defined-only --format=posix "$1" | cut -d' ' -f1 | sort >exported
grep -vE '^\s*(/?\*|//|#|typedef|static|std::|ptrain_sizes_of)' "$checkout/include/ptrain.h" | grep -oP '\bptrain_\w+(?=\((?!\*))' | sort -u >declared
diff declared exported || fail "the header (<) and the library (>) differ"
