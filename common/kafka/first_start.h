/* Applies start_from once.
 *
 * The first time that an entry of a list of topics is used, the places where its partitions start are stored.
 * Any partition without such a place came later, and is read whole. */
#pragma once

#include <event2/event.h>
#include <glib.h>

#include "common/kafka/offsets.h"
#include "common/log_position.h"

/* Keeps positions by name. Its functions are called off the loop, and may block. */
struct position_store {
    /* Adds those of the names that it has to `found`, a position_table_new. */
    bool (*read)(void *context, const GPtrArray *names, GHashTable *found, struct error *error);
    /* All or none. */
    bool (*write)(void *context, GHashTable *positions, struct error *error);
    /* Sets `committed` for each partition that a worker has read. NULL if the group's commits tell. */
    bool (*find_progress)(void *context, struct kafka_offsets *all, size_t count, struct error *error);
    void *context;
};

/* From names to struct log_position. It owns copies of both. */
GHashTable *position_table_new(void);
void position_table_set(GHashTable *table, const char *name, struct log_position position);

struct first_start_options {
    const char *part; /* for the log */
    const struct kafka_settings *settings;
    const char *group_id;
    rd_kafka_t *client; /* of that group */
    int64_t start;      /* as from kafka_parse_start */
    struct position_store store;
};

/* What the options point to must outlive the result. */
struct first_start *first_start_new(const struct first_start_options *options, struct event_base *base,
                                    struct string_list topics);
/* NULL is allowed. */
void first_start_free(struct first_start *first);

/* The list is copied. */
void first_start_set_topics(struct first_start *first, struct string_list topics);

/* False until the places are stored. */
bool first_start_is_settled(const struct first_start *first);

/* Once settled: where a partition with no progress starts, or NULL for its oldest message. */
const struct log_position *first_start_find(const struct first_start *first, const char *topic,
                                            int32_t partition);
