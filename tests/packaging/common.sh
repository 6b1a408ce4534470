# shellcheck shell=bash
# What the tests of packaging share. They run in a scratch folder, outside the checkout.
set -euo pipefail
checkout=$(realpath "$(dirname "$0")/../..")
scratch=$(realpath "$(mktemp -d)")
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

fail() { echo "$*" >&2 && exit 1; }
skip() { echo "skipped: $*" && exit 77; }

needs() {
    local tool
    for tool; do command -v "$tool" >/dev/null || skip "there is no $tool"; done
}

# Shows a command's output only if it fails.
quietly() { "$@" >log 2>&1 || fail "$* failed: $(<log)"; }

# With no variable that could lead to ptrain's files, libraries or mpirun. mpiruns race for a shared TMPDIR.
bare() { quietly env -i TMPDIR="$scratch" "$@"; }

# try_installed PREFIX: moves it, then trains with its program and builds on its library.
try_installed() {
    local prefix=$scratch/moved config page file
    local ptrain=$prefix/bin/ptrain shipped=$prefix/share/ptrain
    mv "$1" "$prefix"
    [[ -s $prefix/share/man/man1/ptrain.1 && -s $prefix/share/bash-completion/completions/ptrain ]]

    for config in "$checkout"/configs/*.ini; do
        file=$(sed -n 's/^train *= \([^ ]*\).*/\1/p' "$shipped/configs/${config##*/}")
        [[ $(realpath -e "$(compgen -G "$shipped/configs/$file" | sed -n 1p)") == "$prefix"/* ]] || fail "${config##*/} reads $file, which isn't installed"
    done
    for page in "$shipped"/README.md "$shipped"/docs/*.md; do
        while read -r file; do
            [[ -e ${page%/*}/$file ]] || fail "${page##*/} links to $file, which isn't installed"
        done < <(grep -oP '\]\(\K[^#:)]+(?=[#)])' "$page")
    done
    bare "$ptrain" -n 2 "$shipped/configs/table.ini" train.epochs=1 output.dir=run
    [[ -s run/model.safetensors ]]
    bare "$ptrain" --help
    grep -qF "$shipped/docs/config.md" log || fail "--help doesn't lead to the installed docs: $(<log)"

    local libraries flags
    libraries=$(dirname "$(find "$prefix" -name libptrain.so)")
    flags=$(PKG_CONFIG_PATH=$libraries/pkgconfig pkg-config --cflags --libs ptrain)
    # shellcheck disable=SC2086 # several words
    quietly "$CC" "$shipped/examples/tensors.c" $flags -lm -Wl,-rpath,"$libraries" -o by_pkg_config
    [[ $(readelf -d by_pkg_config) =~ \[libptrain\.so\.[0-9] ]] || fail "the library has no soname"
    bare ./by_pkg_config

    quietly cmake -S "$checkout/tests/packaging/dependent" -B dependent -DCMAKE_PREFIX_PATH="$prefix" -DEXAMPLES="$shipped/examples"
    quietly cmake --build dependent
    bare dependent/by_cmake
}
