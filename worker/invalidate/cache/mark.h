#pragma once

#include "common/kafka/position.h"
#include "common/redis/slot.h"

/* One field of a marker: "this copy of this shard has had both deletes of every message below `position`". */
struct mark {
    struct kafka_position position;
    uint64_t shard;
    int64_t newest_ms; /* in a mark of release 0.1: any newer message is unread, at whatever offset. Else 0 */
    bool is_of_first_release;
};

enum { MARK_TEXT_SIZE = 96 };

/* A shard is named by its slots, the one thing that a failover keeps and a reshard doesn't. */
uint64_t mark_name_shard(const struct slot_set *slots);

void mark_format(const struct mark *mark, char text[MARK_TEXT_SIZE]);
/* False for anything but a mark of a known version. */
bool mark_parse(const char *text, struct mark *mark);

/* What the names of a group's markers start with, for g_free. */
char *mark_key_prefix(const char *group, const char *kafka_cluster_id);

/* The Lua source that reads and advances marks. */
const char *mark_script(void);
