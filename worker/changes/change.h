#pragma once

#include "worker/changes/ddl.h"
#include "worker/changes/message_types.h"
#include "worker/changes/names.h"
#include "worker/changes/value.h"

enum message_format {
    MESSAGE_UNKNOWN, /* also a tombstone */
    MESSAGE_DEBEZIUM,
    MESSAGE_FLATTENED,
    MESSAGE_CANAL,
    MESSAGE_MAXWELL,
    MESSAGE_DELETE_CACHE,
    MESSAGE_BINLOG,
};

/* What a message says about itself. Whatever it doesn't say is zero. */
struct message_facts {
    enum message_format format;
    int64_t commit_time_ms; /* by the database's clock, often in whole seconds; 0 for a snapshot row */
    int64_t server_id;      /* of the server where the change was first made */
    bool is_gap;            /* it says that changes are unknown */
};

/* One shape for the change events of the binlog, Debezium, Canal, Maxwell and their look-alikes. */

enum change_operation {
    CHANGE_NOTHING, /* a tombstone, heartbeat, transaction marker or the like */
    CHANGE_INSERT,
    CHANGE_UPDATE,
    CHANGE_DELETE,
    CHANGE_TABLES,    /* DDL: see `table_changes`. A snapshot makes up a DROP and a CREATE for each table */
    CHANGE_STATEMENT, /* rows changed, but the binlog holds only the SQL; the table may be unknown */
    CHANGE_GAP,       /* nothing tells which rows changed, and the table may be unknown too */
};

/* Rows are objects. Find a column with name_find_column, and read it with value_decode. */
struct change_row {
    const struct datum *current;  /* the new row, or the deleted one */
    const struct datum *previous; /* of an update; NULL if the producer left it out */
};

struct change_event {
    struct message_facts facts;
    enum change_operation operation;
    bool is_snapshot;
    bool moves_key; /* it is a delete that stands for an update of the primary key; the decoder sets this */
    bool is_heartbeat; /* sent at intervals, to show that the producer is running */
    struct text database, table;
    bool is_named_by_topic; /* the message names no table, so those may be wrong */

    const struct change_row *rows;
    size_t row_count;
    bool previous_is_partial;          /* a column that `previous` lacks was the same as in `current` */
    const struct datum *key_columns;   /* when `previous` is left out: those known to be unchanged, or NULL */
    const struct message_types *types; /* NULL if the message has none */
    struct value_source values;

    const struct table_change *table_changes;
    size_t table_change_count;
    struct text former_types; /* of a gap in the binlog: as from layout_list_former_types */
};

#define CHANGE_LACKS_TABLE "the change event does not name its database and table; set `table` under `topics`"

struct change_message {
    const struct producer_settings *feed;
    struct text topic, key, value;
};

enum change_result {
    CHANGE_READ,
    CHANGE_REFUSED,
    /* The error is set for these two as well, and the message may be something other than a change event. */
    CHANGE_UNPARSED,
    CHANGE_UNRECOGNISED, /* sound JSON, but in none of the formats */
};

/* For one thread. */
struct change_parser;

/* TIMESTAMP values are given in `application_zone`. */
struct change_parser *change_parser_new(GTimeZone *application_zone);
void change_parser_free(struct change_parser *parser);
/* Gives back its buffers, and with them the last event. */
void change_parser_release_memory(struct change_parser *parser);

/* The event, and all that is allocated from `event->values.arena`, lasts until the next call. */
enum change_result change_parse(struct change_parser *parser, const struct change_message *message,
                                struct change_event *event, struct error *error);
