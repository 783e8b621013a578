#pragma once

#include "worker/fill/format_guard.h"

/* Fills keys the way a careful reader does: lease, then query, then fill. The leases are in a lease table, so
 * a key only ever holds a string.
 *
 * A plain DEL of a missing key leaves no trace, so it can't revoke such a lease. A missing key therefore gets
 * its value for the length of a lease only, and is loaded again now that any delete would show. */

enum load_result {
    LOAD_FILLED,  /* or, in a dry run, would be tried */
    LOAD_PRESENT, /* it has a value, or a reader is loading it */
    LOAD_REVOKED, /* invalidated meanwhile, or the query outlasted the lease */
    LOAD_NO_ROW,
    LOAD_FOREIGN, /* the key holds another type or format, or the rule's other keys do */
    LOAD_FAILED,
    LOAD_RESULTS,
};

extern const char *const load_result_names[LOAD_RESULTS];

struct loader {
    struct rule_query *query;
    struct format_guard *guard;
    struct pacer *pacer;
    int64_t lease_ms;
    bool overwrites; /* also reloads keys that have a value, which readers get meanwhile */
    bool dry_run;
    int64_t counts[LOAD_RESULTS];
    void (*counted)(struct loader *loader); /* optional: after each batch */

    /* Private. */
    bool has_table_per_slot; /* a proxy that hides a Cluster needs that too */
    enum { SERVERS_UNKNOWN, SERVERS_ONE, SERVERS_SEVERAL } servers;
    size_t keys_loaded;
    size_t mean_value_size; /* in the last batch */
};

/* Adds a key to the batch, and loads the batch if that fills it. */
MUST_CHECK bool loader_add_key(struct loader *loader, struct text key, struct error *error);
MUST_CHECK bool loader_flush(struct loader *loader, struct error *error);

/* Loads the key of every row. */
MUST_CHECK bool loader_load_all(struct loader *loader, struct error *error);
