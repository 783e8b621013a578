#include "worker/rules/rule.h"

#include "common/sql/name.h"
#include "worker/changes/names.h"
#include "worker/rules/keys.h"

struct hash_field {
    const char *key, *field;
};

bool rule_excludes(const struct rule *rule, struct text database, struct text table)
{
    for (size_t i = 0; i < rule->excluded_text.count; i++) {
        const struct table_pattern *excluded = &rule->excluded[i];
        if ((excluded->database.size == 0 || name_matches(excluded->database, database)) &&
            name_matches(excluded->table, table))
            return true;
    }
    return false;
}

/* Producers are told to leave the worker's own tables out, so their feed would always look silent. */
static bool is_hidden_from_wildcards(struct text table)
{
    return name_is_ghost_table(table) || name_matches(TEXT("cachewarden_*"), table);
}

bool rule_matches_table(const struct rule *rule, struct text database, struct text table)
{
    return name_matches(rule->pattern.table, table) && name_matches(rule->pattern.database, database) &&
           !(name_has_wildcard(rule->pattern.table) && is_hidden_from_wildcards(table)) &&
           !rule_excludes(rule, database, table);
}

bool rule_ignores_column(const struct rule *rule, struct text column)
{
    for (size_t i = 0; i < rule->ignored_columns.count; i++) {
        if (name_equal(text_from(rule->ignored_columns.items[i]), column))
            return true;
    }
    return false;
}

static bool check_table(const char *name, struct error *error)
{
    struct table_pattern pattern;
    return feed_split_table(name, &pattern.database, &pattern.table, error);
}

static bool check_key(const char *source, struct error *error)
{
    return protected_keys_check(NULL, text_from(source), error) && template_check(source, error);
}

static bool check_prefix(const char *source, struct error *error)
{
    AUTO_ARENA(arena);
    struct key_template template;
    if (!protected_keys_check(NULL, text_from(source), error) ||
        !template_compile(source, &(struct template_columns){0}, &template, &arena, error))
        return false;
    if (template.parts[0].kind != PART_LITERAL)
        return error_set(error, "\"%.200s\": a prefix needs literal text before its first placeholder",
                         source);
    return !g_str_has_suffix(source, "*") ||
           error_set(error, "a prefix is literal text; leave out the * of \"%.200s\"", source);
}

static bool add_target(struct rule *rule, enum target_kind kind, const char *key, const char *field,
                       struct arena *arena, struct error *error)
{
    struct rule_target *target = &rule->targets[rule->target_count];
    target->index = (int)rule->target_count++;
    target->kind = kind;
    if (!template_compile(key, &rule->columns, &target->key, arena, error) ||
        (field && !template_compile(field, &rule->columns, &target->field, arena, error)))
        return false;
    target->columns = target->key.columns | target->field.columns;
    if (target->field.uses_copy || (target->key.uses_copy && (kind == TARGET_TAG || rule->copies == 1)))
        return error_set(error, "\"%s\": {@copy} belongs in a key, in a rule that sets `copies`", key);
    return true;
}

static bool compile_targets(struct rule *rule, struct arena *arena, struct error *error)
{
    size_t count = rule->keys.count + rule->prefixes.count + rule->tags.count + rule->hash_fields.count;
    if (count == 0)
        return error_set(error,
                         "the rule deletes nothing; give it `keys`, `prefixes`, `tags` or `hash_fields`");
    rule->targets = ARENA_NEW(arena, struct rule_target, count);
    bool is_valid = true;
    for (size_t i = 0; is_valid && i < rule->keys.count; i++)
        is_valid = add_target(rule, TARGET_KEY, rule->keys.items[i], NULL, arena, error);
    for (size_t i = 0; is_valid && i < rule->tags.count; i++)
        is_valid = add_target(rule, TARGET_TAG, rule->tags.items[i], NULL, arena, error);
    const struct hash_field *fields = rule->hash_fields.items;
    for (size_t i = 0; is_valid && i < rule->hash_fields.count; i++)
        is_valid = add_target(rule, TARGET_HASH_FIELD, fields[i].key, fields[i].field, arena, error);
    for (size_t i = 0; is_valid && i < rule->prefixes.count; i++)
        is_valid = add_target(rule, TARGET_PREFIX, rule->prefixes.items[i], NULL, arena, error);
    return is_valid;
}

/* Before the targets, since it decides which of their columns are its own. */
static bool compile_lookup(struct rule *rule, struct arena *arena, struct error *error)
{
    return !rule->lookup_text ||
           lookup_query_compile(rule->lookup_text, &rule->columns, &rule->lookup, arena, error) ||
           error_prefix(error, "`lookup`");
}

static bool link_lookup(struct rule *rule, struct error *error)
{
    bool is_used = false;
    for (size_t i = 0; i < rule->target_count; i++) {
        if (rule_target_uses_lookup(&rule->targets[i])) {
            is_used = true;
            rule->columns_beside_found |= rule->targets[i].columns;
        }
    }
    rule->lookup_target = (struct rule_target){
        .key = rule->lookup.sql, .columns = rule->lookup.sql.columns | rule->columns_beside_found};
    return is_used || !rule->lookup_text ||
           error_set(error, "no template uses a column of the `lookup`, such as {%.*s}",
                     TEXT_FORMAT(rule->columns.found[0]));
}

static bool read_column_types(struct rule *rule, struct arena *arena, struct error *error)
{
    table_types_reserve(&rule->configured_types, rule->column_types.count, arena);
    for (size_t i = 0; i < rule->column_types.count; i++) {
        struct column_type type;
        if (!column_type_parse(text_from(rule->column_types.values[i]), &type, arena, error))
            return error_prefix(error, "column %s", rule->column_types.names[i]);
        table_types_add(&rule->configured_types, text_from(rule->column_types.names[i]), type, arena);
    }
    return true;
}

static bool read_patterns(struct rule *rule, struct arena *arena, struct error *error)
{
    rule->excluded = ARENA_NEW(arena, struct table_pattern, rule->excluded_text.count);
    for (size_t i = 0; i < rule->excluded_text.count; i++) {
        const char *name = rule->excluded_text.items[i];
        rule->excluded[i].table = text_from(name);
        if (strchr(name, '.') &&
            !feed_split_table(name, &rule->excluded[i].database, &rule->excluded[i].table, error))
            return false;
    }
    return feed_split_table(rule->table_text, &rule->pattern.database, &rule->pattern.table, error) &&
           (!rule_excludes(rule, rule->pattern.database, rule->pattern.table) ||
            error_set(error, "`exclude_tables` leaves the rule no table"));
}

static bool finish_rule(void *object, struct arena *arena, struct error *error)
{
    struct rule *rule = object;
    if (!read_patterns(rule, arena, error) || !compile_lookup(rule, arena, error) ||
        !compile_targets(rule, arena, error) || !link_lookup(rule, error) ||
        !read_column_types(rule, arena, error))
        return false;
    for (size_t i = 0; i < rule->columns.count; i++) {
        if (rule_ignores_column(rule, rule->columns.items[i].name))
            return error_set(error,
                             "%.*s is part of a key or a lookup, so it cannot be among `ignore_columns`",
                             TEXT_FORMAT(rule->columns.items[i].name));
    }
    return true;
}

static const struct setting hash_field_settings[] = {
    {SETTING("key", SETTING_STRING, struct hash_field, key), .required = true, .check = check_key,
     .help = "The template of the hash's key."},
    {SETTING("field", SETTING_STRING, struct hash_field, field), .required = true, .check = template_check,
     .help = "The template of the field."},
    {0},
};
static const struct setting_section hash_field_section = {sizeof(struct hash_field), hash_field_settings,
                                                          NULL};

static const char *const truncate_choices[] = {"sweep", "report", "sweep_all", NULL};

static const struct setting rule_fields[] = {
    {SETTING("table", SETTING_STRING, struct rule, table_text), .required = true, .check = check_table,
     .help = "`database.table`, in any letter case. `*` is a wildcard, as in `shop_*.orders_*`."},
    {SETTING("exclude_tables", SETTING_STRING_LIST, struct rule, excluded_text),
     .help =
         "Tables that the wildcard must not match, each as `table` or `database.table`, with `*` allowed."},
    {SETTING("name", SETTING_STRING, struct rule, name),
     .help = "The rule's name in metrics and logs. By default it is `table`."},
    {SETTING("keys", SETTING_STRING_LIST, struct rule, keys), .check = check_key,
     .help = "Templates of the keys to delete, such as `product:{id}`. Updates delete the old and new row's "
             "keys."},
    {SETTING("prefixes", SETTING_STRING_LIST, struct rule, prefixes), .check = check_prefix,
     .help =
         "Templates of prefixes, such as `list:{category_id}:`. Every key that starts with one is deleted. "
         "Each needs literal text before its first placeholder."},
    {SETTING("tags", SETTING_STRING_LIST, struct rule, tags), .check = template_check,
     .help = "Templates of the tags to invalidate. A tag is the key `cachewarden:tag:<tag>`."},
    {SETTING("hash_fields", SETTING_SECTION_LIST, struct rule, hash_fields), .section = &hash_field_section,
     .help = "Single fields to delete from hashes."},
    {SETTING("lookup", SETTING_STRING, struct rule, lookup_text),
     .help =
         "A SELECT whose placeholders take the changed row's values, such as `SELECT product_id FROM skus "
         "WHERE id = {sku_id}`. Each row that it finds adds its columns to the templates."},
    {SETTING("columns", SETTING_STRING_MAP, struct rule, column_types),
     .help =
         "Column types as in `CREATE TABLE`, such as `{day: date, id: bigint unsigned}`. They outrank the "
         "message's types and MySQL's catalog, and are needed only where neither has the type."},
    {SETTING("ignore_columns", SETTING_STRING_LIST, struct rule, ignored_columns),
     .help = "An update that changes only these columns deletes nothing."},
    {SETTING("null_as", SETTING_STRING, struct rule, null_as),
     .help = "The text for a NULL, such as `\"null\"` in quotes. Without it, a NULL gives no key."},
    {SETTING("copies", SETTING_INTEGER, struct rule, copies), .fallback = "1", .least = "1", .most = "1024",
     .help = "For a hot key that is split into N: deletes the key and `<key>#0` to `<key>#N-1`, or, if the "
             "template has `{@copy}`, the key for each number from 0."},
    {SETTING("second_delete_after", SETTING_DURATION, struct rule, second_delete_after_ms), .most = "10m",
     .help = "Overrides `invalidate.second_delete_after` for this rule."},
    {SETTING("key_encoding", SETTING_CHOICE, struct rule, key_encoding), .choices = key_encoding_names,
     .help = "Overrides `invalidate.key_encoding` for this rule."},
    {SETTING("field_encoding", SETTING_CHOICE, struct rule, field_encoding), .choices = key_encoding_names,
     .help = "The encoding of hash fields, if it differs from that of the keys."},
    {SETTING("on_truncate", SETTING_CHOICE, struct rule, on_truncate), .choices = truncate_choices,
     .fallback = "sweep",
     .help = "After a TRUNCATE, DROP or RENAME, `sweep` scans Redis and deletes keys that match the "
             "templates, but only reports those where a placeholder would contain a separator, such as `:`. "
             "`sweep_all` deletes those too. `report` only logs and counts the event."},
    {SETTING("cache_aside", SETTING_BOOL, struct rule, cache_aside), .fallback = "false",
     .help = "Required if write-behind also writes this table. It declares that the rule's keys never hold a "
             "value newer than MySQL's."},
    {SETTING("allow_cascades", SETTING_BOOL, struct rule, allows_cascades), .fallback = "false",
     .help =
         "States that no key goes stale when a foreign key cascades to the table, as when the application "
         "changes these rows first or a tag covers them. The worker then [follows no "
         "cascade](rules.md#cascades) for this rule."},
    {0},
};

const struct setting_section rule_section = {sizeof(struct rule), rule_fields, finish_rule};
