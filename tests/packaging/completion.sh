#!/usr/bin/env bash
# usage: completion.sh SCRIPT. Calls it as bash does when Tab is pressed at the end of a line.
# shellcheck source=tests/packaging/common.sh
. "$(dirname "$0")/common.sh"
# shellcheck source=/dev/null
. "$1"
mkdir runs
touch a.ini "b c.ini" data.csv

compopt() { settings+=("$2"); }

# offers LINE EXPECTED: the candidates in order, then the settings for readline.
offers() {
    local COMP_LINE=$1 COMP_POINT=${#1} settings=() found
    _ptrain ptrain "${1##*[ =]}"
    found=$(printf '%s\n' "${COMPREPLY[@]}" | LC_ALL=C sort | paste -sd,)${settings[*]/#/ +}
    [[ $found == "$2" ]] || fail "'$1' gets '$found', not '$2'"
}

offers "ptrain p" "plan,predict +filenames"
offers "ptrain -n 4 b" "b c.ini,bench +filenames"
offers "ptrain plan " "a.ini,b c.ini,runs +filenames"
offers "ptrain report " "runs +filenames"
offers "ptrain devices " ""
offers "ptrain a.ini --res" "--restarts,--resume"
offers "ptrain a.ini -n " ""
offers "ptrain eval a.ini --weights " " +default"
offers "ptrain eval a.ini --weights=" " +default"
offers "ptrain eval --weights runs a" "a.ini +filenames"
offers "ptrain predict runs train.shu" "train.shuffle= +nospace"
offers "ptrain a.ini --resume train.l" "train.label_smoothing=,train.loss=,train.lr=,train.lr_jump=,train.lr_scale=,train.lr_schedule= +nospace"
offers 'ptrain b\ c.ini train.lr=1 parallel.mo' "parallel.mode= +nospace"
offers "ptrain doctor device.ty" "device.type= +nospace"
offers "ptrain a.ini parallel.mode=" "auto,data,hybrid,model,pipeline,tensor"
offers "ptrain a.ini train.shuffle=f" "false"
offers "ptrain a.ini data.train=d" " +default"
offers "ptrain a.ini train.lr=" ""
offers "ptrain a.ini no.such=" ""
