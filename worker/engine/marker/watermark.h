#pragma once

#include "worker/sources/source.h"

/* One field of a marker: "this copy of this shard has had both deletes of every message below `token`". */
struct watermark {
    struct resume_token token;
    uint64_t shard;    /* 0 once it may have migrated: see arrival_check.lua */
    int64_t newest_ms; /* in a mark of release 0.1: any newer message is unread, at whatever offset. Else 0 */
    bool is_of_first_release;
    /* As in the partition's progress_log, which goes when its topic does. */
    int64_t repaired_ms;
    unsigned contents;
};

enum { WATERMARK_TEXT_SIZE = 128 };

/* A shard is named by its slots, the one thing that a failover keeps and a reshard doesn't. */
uint64_t watermark_name_shard(const struct slot_set *slots);

void watermark_format(const struct watermark *mark, char text[WATERMARK_TEXT_SIZE]);
/* False for anything but a mark of a known version. */
bool watermark_parse(const char *text, struct watermark *mark);

/* What the names of a group's markers start with, for g_free. */
char *watermark_key_prefix(const char *group, const char *kafka_cluster_id);

/* The Lua source that reads and advances marks. */
const char *watermark_script(void);
