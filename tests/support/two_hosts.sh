#!/usr/bin/env bash
# usage: two_hosts.sh MPIRUN_ARGUMENT... | two_hosts.sh --run COMMAND...
# Runs mpirun, or the command, on the host alpha, which reaches the host beta over TCP. Both are namespaces made here, joined to
# each other and to nothing else. Beta has an empty ./out of its own. Exits with 77 where they can't be made.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

skip() {
    echo "skipped: $*"
    exit 77
}

if [[ -z ${PTRAIN_TEST_IS_ALPHA:-} ]]; then
    command -v ip >/dev/null || skip "two hosts need ip, from iproute2"
    isolate=(unshare --net --uts --mount)
    ((EUID == 0)) || isolate+=(--map-root-user)
    reason=$("${isolate[@]}" sh -c 'ip link add name one type veth peer name two && mount -t tmpfs none /mnt' 2>&1) ||
        skip "network namespaces can't be made here: $reason"
    PTRAIN_TEST_IS_ALPHA=1 exec "${isolate[@]}" "$0" "$@"
fi

mkdir -p out
printf '127.0.0.1 localhost\n192.0.2.1 alpha\n192.0.2.2 beta\n' >hosts
mount --bind hosts /etc/hosts
hostname alpha

exec 3< <(exec unshare --net --uts --mount sh -c 'hostname beta && mount -t tmpfs none out && echo ready && exec sleep 7200')
beta=$!
trap 'kill "$beta"' EXIT
read -r -u 3 _

# As ssh would run it: with the host's name first, and the rest for a shell.
cat >on_beta <<SCRIPT
#!/bin/sh
shift
exec nsenter --target $beta --net --uts --mount --wd sh -c "\$*"
SCRIPT
chmod +x on_beta

ip link add name wire type veth peer name wire netns "$beta"
connect() { echo "ip link set lo up && ip address add $1/24 dev wire && ip link set wire up"; }
sh -c "$(connect 192.0.2.1)"
./on_beta beta "$(connect 192.0.2.2)"

export OMPI_MCA_plm_rsh_agent=$PWD/on_beta PRTE_MCA_plm_ssh_agent=$PWD/on_beta # Open MPI 4, then 5
if [[ $1 == --run ]]; then
    "${@:2}"
    exit
fi
timeout -k 5 300 "$PTRAIN_MPIRUN" --allow-run-as-root --oversubscribe --bind-to none "$@"
./on_beta beta "ls -A out; cat /proc/net/dev" >seen_on_beta
