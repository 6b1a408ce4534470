#!/usr/bin/env bash
# The manual names files and headings that exist, and the architecture page quotes today's code and program.
set -euo pipefail
cd "$(dirname "$0")/../.."
faults=0

fault() {
    echo "$*"
    faults=1
}

for page in README.md docs/*.md; do
    while read -r path; do
        [[ -e $path ]] || fault "$page names $path"
    done < <(grep -oP '\x60\K(launch|library|models|parallel|runtime|tests|bench)/[\w/.]+(?=\x60)' "$page")
    while IFS='#' read -r file anchor; do
        target=$(dirname "$page")/${file:-${page##*/}}
        sed -n 's/^#* //p' "$target" | tr -cd '[:alnum:] \n-' | tr '[:upper:] ' '[:lower:]-' | grep -x "$anchor" >/dev/null ||
            fault "$page links to $file#$anchor"
    done < <(grep -oP '\]\(\K[^:)]*#[^)]+' "$page")
done

while IFS= read -r line; do
    grep -qxF "$line" models/layers/layernorm.c || fault "layernorm.c has no line: $line"
done < <(awk '/^```/ { is_code = $0 == "```c"; next } is_code' docs/architecture.md)

read -ra arguments < <(sed -n 's/^\$ ptrain //p' docs/architecture.md)
diff <(awk '/^```/ { is_output = 0 } is_output; /^\$ ptrain/ { is_output = 1 }' docs/architecture.md) \
    <("$PTRAIN_PROGRAM" "${arguments[@]}" device.type=cpu) || fault "the printed step program is out of date"
exit "$faults"
