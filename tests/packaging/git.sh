#!/usr/bin/env bash
# usage: git.sh BUILD. Clones the working tree from a URL, and installs it with that build's libraries.
# shellcheck source=tests/packaging/common.sh
. "$(dirname "$0")/common.sh"
needs git pkg-config

origin() { git --git-dir=origin.git --work-tree="$checkout" -c user.name=test -c user.email=test@example.invalid "$@"; }
quietly git init --bare origin.git
quietly origin add --all
quietly origin commit --no-gpg-sign --no-verify --message "The working tree"
quietly git clone "file://$scratch/origin.git" clone

# Neither optimised nor with CUDA, which would take minutes.
mapfile -t libraries < <(grep -E '^(CMAKE_PREFIX_PATH|MPI_C_COMPILER|CMAKE_(EXE|SHARED)_LINKER_FLAGS):' "$1/CMakeCache.txt")
# On the system's libraries, this doubles as the test that clang builds and links it.
if [[ ${libraries[*]} != *CMAKE_PREFIX_PATH* ]] && clang-14 -fopenmp -x c - -o probe <<<'int main(void) {}' 2>/dev/null; then
    export CC=clang-14
fi
quietly cmake -S clone -B clone/build "${libraries[@]/#/-D}" -DBUILD_TESTING=OFF -DPTRAIN_CUDA=OFF -DCMAKE_BUILD_TYPE=None
if grep -iE '^(cmocka|ptrain_python)' clone/build/CMakeCache.txt; then fail "a build without tests looked for their tools"; fi
quietly cmake --build clone/build --parallel "$(nproc)" --target installable
quietly cmake --install clone/build --prefix "$scratch/prefix"
rm -rf clone origin.git
try_installed prefix
