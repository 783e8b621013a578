#include "worker/cli/preview.h"

#include "worker/config/invalidate_settings.h"
#include "worker/engine/lookups/sizing.h"
#include "worker/rules/prefix.h"
#include "worker/session/key_scan.h"

enum { SCANNED_KEYS_PER_SECOND = 200000 };

struct listing {
    const struct preview *preview;
    const struct effect *prefix;
};

static bool show_keys(struct key_scan *scan, const struct text *keys, size_t count, struct error *error)
{
    (void)error;
    const struct listing *listing = scan->context;
    const struct preview *preview = listing->preview;
    struct effect effect = *listing->prefix;
    effect.kind = EFFECT_DELETE;
    for (size_t i = 0; i < count; i++) {
        effect.key = keys[i];
        if (prefix_covers(key_name_of(listing->prefix->key), key_name_of(keys[i])) &&
            protected_keys_role(preview->protected_keys, keys[i]) <= KEY_TAG)
            scan->is_enough |= !preview->show(preview->context, &effect, "prefix");
    }
    return true;
}

static bool run_prefix(const struct preview *preview, const struct effect *prefix, struct error *error)
{
    /* A Java string's length stands before its text. */
    struct key_scan scan = {.prefix = key_name_of(prefix->key).is_java ? JAVA_STRING_HEADER : prefix->key,
                            .pacer = &(struct pacer){.per_second = SCANNED_KEYS_PER_SECOND},
                            .visit = show_keys,
                            .context = &(struct listing){preview, prefix}};
    return configuration_require(preview->configuration->redis, "redis", "explain --run", error) &&
           key_scan_run_everywhere(&scan, preview->session, error);
}

/* A fault costs only the keys that it touches, as in the service. */
static bool show_rows(const struct preview *preview, const struct lookup_statement *statement,
                      bool *is_enough, struct arena *arena, struct error *error)
{
    g_autoptr(GArray) effects = g_array_new(FALSE, FALSE, sizeof(struct effect));
    struct effect_list list = {
        .effects = effects, .arena = arena, .protected_keys = preview->protected_keys, .piece_end = SIZE_MAX};
    bool is_sound = lookup_add_rows(&statement->terms, &statement->rows,
                                    rule_settings_of(preview->configuration)->time_zone, &list, error);
    for (unsigned i = 0; i < effects->len; i++) {
        const struct effect *effect = &g_array_index(effects, struct effect, i);
        *is_enough |= !preview->show(preview->context, effect, "lookup");
        is_sound &= preview_run(preview, effect, error);
    }
    return is_sound;
}

static bool run_lookup(const struct preview *preview, const struct effect *lookup, struct error *error)
{
    AUTO_ARENA(arena);
    struct lookup_statement statement = {
        .values = &lookup->key, .count = 1, .most_rows = lookup_sizing_start().most_rows};
    lookup_read_terms(lookup->field, rule_settings_of(preview->configuration), &statement.terms);
    struct pacer pacer = {.per_second =
                              invalidate_settings_of(preview->configuration)->lookup_rows_per_second};
    struct lookup_cursor cursor = {0};
    bool is_read = lookup_reader_read(preview->reader, &statement, 1, &arena, error);
    bool is_paged = is_read && statement.rows.row_count > statement.most_rows;
    bool is_sound = true, is_enough = false;
    if (is_read && !is_paged)
        is_sound = show_rows(preview, &statement, &is_enough, &arena, error);
    while (is_read && is_paged && !cursor.is_at_end && !is_enough) {
        arena_reset(&arena);
        is_read = session_pace(preview->session, &pacer, (int64_t)statement.most_rows, error) &&
                  lookup_reader_read_page(preview->reader, &statement, &cursor, &arena, error);
        is_sound &= is_read && show_rows(preview, &statement, &is_enough, &arena, error);
    }
    lookup_cursor_clear(&cursor);
    return is_read ? is_sound : error_prefix(error, "the lookup of rule %s", statement.terms.rule->name);
}

bool preview_run(const struct preview *preview, const struct effect *effect, struct error *error)
{
    if (effect->kind == EFFECT_PREFIX)
        return run_prefix(preview, effect, error);
    return effect->kind != EFFECT_LOOKUP ||
           (configuration_require(preview->configuration->mysql, "mysql", "explain --run", error) &&
            run_lookup(preview, effect, error));
}

bool preview_open(struct preview *preview, struct arena *arena, struct error *error)
{
    const struct mysql_settings *mysql = preview->configuration->mysql;
    preview->session = ARENA_ADOPT(arena, session_new("explain", preview->configuration), session_free);
    if (!mysql)
        return true;
    preview->reader = ARENA_ADOPT(arena, lookup_reader_new(mysql), lookup_reader_free);
    /* The reader opens its own session, as a read-only one. */
    AUTO_ARENA(trial);
    return mysql_connection_start(mysql, &trial, error) ||
           error_prefix(error, "MySQL at %s", mysql->url.address.name);
}
