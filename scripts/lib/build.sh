# shellcheck shell=bash
# Configuring and building with the toolchain that scripts/setup chose.

# shellcheck source=scripts/lib/packages.sh
. scripts/lib/packages.sh

# scripts/setup writes CMake's options here, one a line.
toolchain_file=$tools/cmake-options

use_build_tools() {
    if uses_conda; then PATH=$tools/build/bin:$PATH; fi
}

# configure DIRECTORY [OPTION...]. A cache from another toolchain is dropped, as it would keep the old libraries.
configure() {
    local directory=$1 options
    shift
    mapfile -t options <"$toolchain_file"
    options+=("-DPTRAIN_WERROR=${PTRAIN_WERROR:-OFF}")
    if ! cmp -s "$toolchain_file" "$directory/cmake-options" ||
        ! grep -qxF "CMAKE_HOME_DIRECTORY:INTERNAL=$PWD" "$directory/CMakeCache.txt" 2>/dev/null; then
        rm -rf "$directory/CMakeCache.txt" "$directory/CMakeFiles"
    fi
    mkdir -p "$directory"
    if ! cmake -S . -B "$directory" "${options[@]}" "$@" >"$directory/configure.log" 2>&1; then
        cat "$directory/configure.log" >&2
        return 1
    fi
    cp "$toolchain_file" "$directory/cmake-options"
}

# build DIRECTORY [OPTION...]. The compiler's output shows only if it has something to say.
build() {
    local log=$1/build.log status=0
    cmake --build "$@" --parallel "$(nproc)" >"$log" 2>&1 || status=$?
    if ((status != 0)) || grep -q 'warning' "$log"; then grep -v '^\[' "$log" >&2 || true; fi
    return "$status"
}

install_test_libraries() {
    if uses_conda; then
        conda_install "$tools/build" cmocka pkg-config
    else
        apt_install libcmocka-dev {iproute2,git,pkg-config,dpkg-dev,file,groff-base}\? ||
            say "can't install cmocka; going on in case it is there"
    fi
}
