#!/usr/bin/env bash
# Fails unless includes go one way. See docs/architecture.md.
set -euo pipefail
cd "$(dirname "$0")/.."

# A folder may include only those on earlier lines, and its own subfolders. Those on one line are independent.
layers='common
client worker/changes worker/sources
worker/rules
worker/config
worker/session
worker/database worker/fill
worker/engine
worker/sources/kafka worker/sources/binlog
worker/invalidate worker/write_behind worker/bloom worker/refresh worker/audit worker/doctor worker/archive
worker/service
worker/cli'

# One line for each include: the two folders, then the two files.
includes=$(grep -r --include='*.[ch]' --include='*.cpp' '^#include "' common worker client |
    sed -E 's|^((.*)/[^/:]*):#include "((.*)/.*)".*|\2 \4 \1 \3|')

awk -v layers="$layers" '
    function owner(folder) {
        while (!(folder in level) && sub("/[^/]*$", "", folder)) {}
        return folder
    }
    BEGIN {
        for (line = split(layers, lines, "\n"); line > 0; line--)
            for (word = split(lines[line], words, " "); word > 0; word--) level[words[word]] = line
    }
    { from = owner($1); to = owner($2) }
    !(from in level) || !(to in level) || (from != to && level[to] >= level[from]) {
        print $3 " may not include " $4
        failed = 1
    }
    END { exit failed }' <<<"$includes"

# tsort names the subfolders that include each other.
cut -d' ' -f1,2 <<<"$includes" | tsort >/dev/null

if grep -rn rd_kafka worker/engine worker/changes worker/bloom; then
    echo "Only a source may use librdkafka." >&2
    exit 1
fi
if grep -rnE '\<(json|JSON)_' worker/rules worker/bloom; then
    echo "Rules and Bloom filters read rows as a datum, whatever they came as." >&2
    exit 1
fi
if grep -rnE '\<log_position_|struct log_position' worker/engine worker/bloom; then
    echo "Only a source may look inside a resume token." >&2
    exit 1
fi
