#!/usr/bin/env bash
# usage: deb.sh BUILD. Packs that build, checks the package's dependencies, and uses its files without installing them.
# shellcheck source=tests/packaging/common.sh
. "$(dirname "$0")/common.sh"
needs dpkg-deb dpkg-shlibdeps file pkg-config
if ldd "$PTRAIN_PROGRAM" | grep -E 'lib(mpi|dnnl)\.' | grep -vE '=> (/usr)?/lib/'; then
    skip "this build's libraries aren't the system's packages"
fi

quietly cpack --config "$1/CPackConfig.cmake" -B packed
dpkg-deb --extract packed/ptrain_*.deb root
mapfile -t packages < <(dpkg-deb --field packed/ptrain_*.deb Depends | sed 's/ ([^)]*)//g; s/, /\n/g')

# Each file that is needed comes from a package in Depends, and each of those has such a file.
readelf -d root/usr/bin/ptrain "$(find root -name libptrain.so)" | sed -n 's/.*(NEEDED).*\[\(.*\)\]/\1/p' >needed
basename "$(realpath "$PTRAIN_MPIRUN")" >>needed
find root -printf '%f\n' >provided
for package in "${packages[@]}"; do
    dpkg-query --listfiles "$package:$(dpkg --print-architecture)" | sed 's,.*/,,' | grep -xFf needed >>provided ||
        fail "the package depends on $package, and needs nothing of it"
done
if grep -vxFf provided needed; then fail "the package's dependencies (${packages[*]}) lack those files"; fi

try_installed root/usr
