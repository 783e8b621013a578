#!/usr/bin/env bash
# Takes one safeguard at a time out of a copy of the tree, and fails unless a simulation then finds a broken promise.
set -euo pipefail
cd "$(dirname "$0")/../.."
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
cp -a Makefile mk common worker client schemas tests bench examples "$copy"
cd "$copy"
status=0

# without NAME SIMULATION FILE SED_SCRIPT
without() {
    local program=build/tests/simulation/$2_test
    cp "$3" original
    sed -i "$4" "$3"
    if cmp -s original "$3"; then
        echo "$1: $3 no longer has the line" >&2
        exit 1
    fi
    make -s -j"$(nproc)" CFLAGS='-O1 -w' "$program"
    SCHEDULES=${SCHEDULES:-15000} "$program" >trace 2>&1 || true
    if grep -q '^SEED=.*:' trace; then
        echo "$1: $(grep -c '^SEED=.*:' trace) schedules fail, such as $(grep -m1 '^SEED=.*:' trace)"
    else
        echo "$1: no schedule fails" >&2
        status=1
    fi
    cp original "$3"
}

unchecked='s/^        restart_all(reader);/        ;/'
without "Checking a partition of writes after an interruption" write_behind common/kafka/reader.c "$unchecked"
without "Checking a partition of changes after an interruption" invalidation common/kafka/reader.c "$unchecked"
unaudited='s/item->is_replaced = is_other/& \&\& false/'
without "Auditing a partition of writes" write_behind common/kafka/audit.c "$unaudited"
without "Auditing a partition of changes" invalidation common/kafka/audit.c "$unaudited"
without "Taking over the history's witness" write_behind worker/write_behind/kafka/partition.c \
    's/^        inherit_witness(partition);/        ;/'
without "Finding where two logs part by their messages, not their dates" write_behind \
    worker/write_behind/kafka/partition_query.c \
    's/^    for (int64_t below = INT64_MAX;/if (oldest.timestamp_ms > query->head.timestamp_ms) return ANSWER_FORKED;\n&/'
without "Judging the writes that a checkpoint has passed" write_behind worker/write_behind/history/fate.c \
    's/^        fate = judge_unlisted_message(inquiry, branch, after);/fate = position_compare(after, inquiry->checkpoint) > 0 ? FATE_OPEN : FATE_APPLIED;/'
without "Checking the message before the start of an epoch" write_behind worker/write_behind/wal_appender.c \
    '/position_set_anchor/d'
without "Doubting what was read below the checkpoint" write_behind worker/write_behind/history/fate.c \
    's/bool needs_source = /&false \&\& /'
without "Noticing a marker that has migrated" invalidation worker/engine/marker/marker.c \
    's/? arrival_check_script/? ""/'
without "Reading the marker after a lost connection" invalidation worker/engine/marker/keeper.c \
    's/marker_doubt(link->data);/;/'
without "Waiting until MySQL shows the change" invalidation worker/engine/second_delete.c \
    's/if (seconds->has_gate &&/if (false \&\&/'
without "Redoing what the gate let go early" invalidation worker/engine/visibility/gate.c \
    's/gate->keeps_overdue_ranges && i </false \&\& i </'
binlog=worker/sources/binlog
without "Comparing the binlog with the one that was read" binlog $binlog/scanner.c \
    's/if (place->has_proof && !is_same)/if (false)/'
without "Comparing the event before a place in the binlog" binlog $binlog/scanner.c \
    's/(place->anchor_size == 0 ||/(true ||/'
without "Finding the event before a new place in the binlog" binlog $binlog/reader.c \
    's/bool needs_anchor = /&false \&\& /'
without "Sweeping after a gap in the binlog" binlog $binlog/live.c '/live->saved.log.owes_sweep = true;/d'
without "Sweeping after a crash that may have lost commits" binlog $binlog/restart.c \
    's/return "MySQL crashed.*/return NULL;/'
without "Keeping the position in the state directory" binlog $binlog/store.c '/consider(&search, path,/d'
without "Ending a redo whose end is purged" binlog worker/engine/redo_queue.c \
    's/if (stop->next_offset < queue->until)/if (true)/'
exit $status
