#pragma once

#include "worker/changes/change.h"

/* Shared by change.c and the file of each producer, and private to them. */

/* The layouts of the binlog's records, each read once. Zeroed, it is empty. */
struct known_layouts {
    GHashTable *by_hash;
    const struct known_layout *last;
    uint64_t count; /* ever */
    struct arena arena;
};

struct change_parser {
    struct json_parser *message_json;
    struct json_parser *inner_json; /* for the Kafka key, and for JSON inside a string */
    struct json_parser *column_json;
    struct message_types_cache *types;
    GTimeZone *application_zone, *utc;
    struct known_layouts layouts;
    GArray *table_changes, *rows;
    struct change_row only_row;
    struct arena arena;
};

/* One message being read. */
struct change_reading {
    struct change_parser *parser;
    const struct change_message *message;
    const struct datum *root; /* unwrapped; NULL for a tombstone */
    struct change_event *event;
    struct error *error;
};

/* A bare envelope, as Flink SQL writes it, has no `source`. */
bool debezium_recognise(const struct datum *root, bool may_be_bare);
bool debezium_is_transaction_marker(const struct datum *root);
bool debezium_read(const struct change_reading *reading);
bool debezium_read_flattened(const struct change_reading *reading);

bool canal_recognise(const struct datum *root);
bool canal_read(const struct change_reading *reading);

bool maxwell_recognise(const struct datum *root);
bool maxwell_read(const struct change_reading *reading);

/* If it fails, the event is a gap. */
bool binlog_record_read(const struct change_reading *reading);

/* Returns false. The error names an encoding that is known but can't be read, such as Avro, and the producer
 * setting that mends it; for any other, it shows the first bytes in hex. */
bool foreign_encoding_refuse(struct text bytes, const char *expected, struct error *error);

/* Sets the event's operation from any producer's word for it. False for a word that is not a row's operation
 * or a heartbeat. */
bool change_set_operation(struct change_event *event, struct text word);
/* Sets the spelling that the envelope implies, unless the topic's settings state one. */
void change_set_spelling(const struct change_reading *reading, enum producer_dialect dialect, bool is_sure);
/* Takes a time in seconds or milliseconds, since producers that share a format differ in that. */
void change_set_commit_time(struct change_event *event, const struct datum *time);
/* Fails if the name of a connector or a kind of database is given and is not of MySQL's family. */
bool change_check_origin(const struct change_reading *reading, struct text name);

bool change_has_data_rows(const struct datum *root);
/* Reads `data` and `old`, as Canal, Maxwell and their look-alikes write them, for the event's operation. */
bool change_set_data_rows(const struct change_reading *reading);
/* The same, for a message with one row. */
bool change_set_only_row(const struct change_reading *reading, const struct datum *current,
                         const struct datum *previous);

/* Makes it a CHANGE_TABLES event. If the SQL says nothing, and `replaces` is set, the message's own table is
 * taken as replaced. */
bool change_set_ddl(const struct change_reading *reading, struct text sql, bool replaces);

/* Parses a message or a key, and takes Kafka Connect's wrapper off. Returns the payload, and sets `schema`,
 * which is left unread, if there is one. */
const struct datum *change_parse_json(struct json_parser *json, struct text text, const struct datum **schema,
                                      struct error *error);
/* Does nothing unless `node` is an object. */
bool change_set_types(const struct change_reading *reading, const struct datum *node);
