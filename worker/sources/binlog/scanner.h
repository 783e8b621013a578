/* Turns the events of a dump into records (binlog_record.h), and knows where the reading can be taken up
 * again. It checks first that the dump is of the log that was read before. No I/O of its own. */
#pragma once

#include "worker/changes/ddl.h"
#include "worker/sources/binlog/place.h"
#include "worker/sources/binlog/restart.h"
#include "worker/sources/binlog/tables.h"
#include "worker/sources/binlog/xa.h"

/* A record has the offset of the last place before it, so the records of a transaction share one. */
struct scanned_record {
    int64_t offset, time_ms;
    struct text key;
    struct text value[3]; /* in parts */
};

/* All but the first return false to end the dump. */
struct scanner_events {
    bool (*wants)(void *context, struct text database, struct text table);
    /* Reads a table's columns, and then brings the scanner's `end` up to date. */
    bool (*read_catalog)(void *context, const char *database, const char *table, struct mysql_table *catalog,
                         struct arena *arena, struct error *error);
    bool (*record)(void *context, const struct scanned_record *record);
    void *context;
    /* Optional, for the tables from which foreign keys cascade: see parents.h. */
    bool (*is_parent)(void *context, struct text database, struct text table, bool is_delete);
    bool (*take_ddl)(void *context, struct text statement, const struct table_change *change, bool is_alone,
                     struct error *error);
};

enum scan_result {
    SCAN_GOES_ON,
    SCAN_HAS_ENDED,     /* all before `until` has been given */
    SCAN_FAILED,        /* in one of the events; dump again */
    SCAN_NEEDS_HISTORY, /* call scanner_look_back, and dump again */
    SCAN_OTHER_LOG,
    SCAN_DAMAGED,
};

struct scanner {
    struct scanner_events events;
    /* Patterns of `database.table`, for the tables where a statement changes no other. */
    struct string_list plain_tables;
    int64_t until; /* records from this offset on are not wanted */
    /* The newest file at a worker's first start, or 0. Earlier restarts of the server are no gap. */
    int64_t first_start_file;
    /* The caller sets these three before each dump, and keeps the first up to date. */
    struct binlog_end end;
    collation_names *collations;
    int64_t watched_since_ms; /* as in restart.h */

    struct binlog_place place; /* all before it has been given */
    int64_t place_time_ms;
    bool is_checked; /* the dump has reached the place, and found it the same */
    struct binlog_cursor cursor;

    /* Private. */
    struct binlog_tables tables;
    struct xa_store xa;
    int64_t horizon;      /* the furthest of any table */
    int64_t history_from; /* where the dump starts while it is looking back; else -1 */
    bool has_begun, has_looked_back, is_in_payload, resumes_in_transaction;
    struct file_ending ending; /* of the file that is being read */
    uint32_t server_id;
    struct arena scratch;
    enum scan_result result;
    struct error *error;
};

void scanner_init(struct scanner *scanner, const struct scanner_events *events, struct binlog_place from,
                  int64_t until);
void scanner_clear(struct scanner *scanner);

/* Returns the offset from which to dump. */
int64_t scanner_begin_dump(struct scanner *scanner);
/* `error` says why for the last two results. */
enum scan_result scanner_take(struct scanner *scanner, struct text bytes, struct error *error);
/* Between transactions: gives a gap in every table. False if the reading is to end. */
bool scanner_give_gap(struct scanner *scanner, const char *cause);
/* Where the dump has got to. */
int64_t scanner_offset(const struct scanner *scanner);

/* The next dump starts at this earlier transaction, to find the XA transactions that are prepared. */
void scanner_look_back(struct scanner *scanner, int64_t offset);
/* The next event is too large to read, and the next dump starts after it. */
void scanner_skip_event(struct scanner *scanner, int64_t next_offset);
