#!/usr/bin/env bash
# usage: man_page.sh PAGE. It is set without a warning, and has commands, options, keys and layers as they are typed.
# shellcheck source=tests/packaging/common.sh
. "$(dirname "$0")/common.sh"
needs groff

groff -man -ww -Tascii -P-cbou "$1" >page 2>warnings
[[ ! -s warnings ]] || fail "$(<warnings)"
if grep '@[A-Z_]*@' page; then fail "a blank wasn't filled in"; fi
for text in "report RUN_DIR" "--weights FILE" "mode = data|model|hybrid|tensor|auto|pipeline  (data)" "lr = X  (1e-3)" \
    "NAME = linear out [bias=true]"; do
    grep -qF -- "$text" page || fail "'$text' isn't in: $(<page)"
done
