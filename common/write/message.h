#pragma once

#include <glib.h>

#include "common/json/json.h"

/* The form of a write message, which needs no knowledge of its table. schemas/write.schema.json states the
 * same. */

enum {
    WRITE_MESSAGE_MOST_BYTES = 8 * 1024 * 1024,
    WRITE_MESSAGE_MOST_COLUMNS = 4096, /* in each of `key`, `set` and `add`; no table has more */
    WRITE_MESSAGE_MOST_KEY_COLUMNS = 32,
    WRITE_MESSAGE_LONGEST_ID = 255, /* characters, as is the next */
    WRITE_MESSAGE_LONGEST_NAME = 64,
};

enum write_op { WRITE_UPSERT, WRITE_UPDATE, WRITE_INSERT, WRITE_DELETE };

/* It points into the parser, and lasts until the next parse. */
struct write_message {
    enum write_op op;
    struct text table;                   /* "shop.stock" or "stock" */
    struct text id;                      /* empty if it has none */
    const struct datum *key, *set, *add; /* NULL if absent or empty */
};

/* On failure, `table` is still set if the message has one. */
MUST_CHECK bool write_message_parse(struct json_parser *parser, struct text bytes,
                                    struct write_message *message, struct error *error);

/* The one member of {"hex": "..."} or {"base64": "..."}; NULL for any other node. */
const struct datum *write_message_binary_member(const struct datum *node);

/* Lists the texts of the values in `key`, in the order of their names, and returns how many there are. */
size_t write_message_key_texts(const struct write_message *message,
                               struct text texts[WRITE_MESSAGE_MOST_KEY_COLUMNS]);

/* Checks a write message as far as is possible without the table, and replaces the content of `key` with its
 * Kafka key, in the form that docs/writes.md states: "shop.stock:42". `default_database` completes a bare
 * table name, and may be NULL. */
MUST_CHECK bool write_message_partition_key(struct json_parser *parser, struct text message,
                                            const char *default_database, GString *key, struct error *error);

/* The start of a text, for quoting in an error: the two arguments of "%.*s". */
#define TEXT_EXCERPT(text) (int)MIN((text).size, 80), (text).data
