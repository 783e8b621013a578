#pragma once

#include <glib.h>

#include "common/config/setting.h"
#include "common/write/message.h"

/* One entry of `tables`. */
struct table_settings {
    const char *pattern; /* as written: "shop.stock", "stock" or "shop_*.orders_*" */
    struct string_list key_columns;
    const char *version_column;
    struct string_list writable_columns;
    enum delete_policy { DELETES_ALLOW, DELETES_REFUSE } deletes;
    bool assume_no_triggers;
    bool allow_id_gaps;

    const char *database; /* a pattern; NULL means the database of the `mysql` URL */
    const char *name;     /* a pattern */
};

struct apply_settings {
    struct section_list tables; /* of struct table_settings */
    int64_t id_window_ms;
    int64_t schema_wait_ms;
    const char *time_zone_name;

    GTimeZone *time_zone;
};

/* To be inlined into `write_behind`. */
extern const struct setting_section apply_section;

/* The entry that lets messages write to that table: one that names it, or else the first that matches. NULL
 * if there is none; no entry covers the server's tables or the worker's own. */
const struct table_settings *apply_settings_find_table(const struct apply_settings *apply,
                                                       const char *default_database, const char *database,
                                                       const char *name);

bool apply_settings_have_versions(const struct apply_settings *apply);

/* Fails if the entry rules the write out, whatever its table is like. */
MUST_CHECK bool table_settings_allow(const struct table_settings *table, const struct write_item *item,
                                     struct error *error);
