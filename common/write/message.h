#pragma once

#include <glib.h>

#include "common/arena.h"
#include "common/json/json.h"

/* The form of a write message, which needs no knowledge of its table. schemas/write.schema.json states the
 * same. */

enum {
    WRITE_MESSAGE_MOST_BYTES = 8 * 1024 * 1024,
    WRITE_MESSAGE_MOST_WRITES = 10 * 1000,
    WRITE_MESSAGE_MOST_VALUES = 200 * 1000, /* in all its writes */
    WRITE_MESSAGE_MOST_COLUMNS = 4096,      /* in each of `set`, `add`, `max` and `min`; no table has more */
    WRITE_MESSAGE_MOST_KEY_COLUMNS = 32,
    WRITE_MESSAGE_LONGEST_ID = 255, /* characters, as is the next */
    WRITE_MESSAGE_LONGEST_NAME = 64,
    WRITE_MESSAGE_RECEIPT_DIGITS = 32,
};

enum write_op { WRITE_UPSERT, WRITE_UPDATE, WRITE_INSERT, WRITE_DELETE };

enum write_change { WRITE_SET, WRITE_ADD, WRITE_MAX, WRITE_MIN, WRITE_CHANGE_COUNT };

/* The change of one row. */
struct write_item {
    enum write_op op;
    struct text table;                                     /* "shop.stock" or "stock" */
    const struct datum *key, *changes[WRITE_CHANGE_COUNT]; /* NULL if absent or empty */
};

/* One write, or a group that lands whole. It points into the parser, and lasts until the next parse. */
struct write_message {
    const struct datum *root;
    struct text id, receipt; /* empty if it has none */
    struct write_item *items;
    size_t count;
    struct text table; /* after a failure: that of the write at fault, if it has one */
};

MUST_CHECK bool write_message_parse(struct json_parser *parser, struct text bytes,
                                    struct write_message *message, struct arena *arena, struct error *error);

/* If `count` is above 1, makes the error name the write at that index of the group. Returns false. */
bool write_message_blame(struct error *error, size_t index, size_t count, struct text table);

/* The member's name: "set", "add", "max" or "min". */
const char *write_change_name(enum write_change change);

/* Of its key and its changes. */
size_t write_item_count_values(const struct write_item *item);

/* The one member of {"hex": "..."} or {"base64": "..."}; NULL for any other node. */
const struct datum *write_message_binary_member(const struct datum *node);

/* Lists the texts of the values in `key`, in the order of their names, and returns how many there are. */
size_t write_item_key_texts(const struct write_item *item, struct text texts[WRITE_MESSAGE_MOST_KEY_COLUMNS]);

/* Replaces the content of `key` with the message's Kafka key, in the form that docs/writes.md states:
 * "shop.stock:42". A group has its first write's. `default_database` completes a bare table name, and may be
 * NULL. */
MUST_CHECK bool write_message_key(const struct write_message *message, const char *default_database,
                                  GString *key, struct error *error);

/* The start of a text, for quoting in an error: the two arguments of "%.*s". */
#define TEXT_EXCERPT(text) (int)MIN((text).size, 80), (text).data
