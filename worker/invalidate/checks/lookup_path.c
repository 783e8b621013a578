#include "worker/invalidate/checks/lookup_path.h"

#include "common/sql/name.h"

/* A smaller table may be scanned just because that is cheap. */
enum { LARGE_TABLE_ROWS = 1000 };

static const struct mysql_table *table_at(const struct lookup_path *path, size_t index)
{
    return &g_array_index(path->tables, struct mysql_table, index);
}

static const struct named_column *mention_at(const struct lookup_path *path, size_t index)
{
    return &g_array_index(path->names.columns, struct named_column, index);
}

static bool has_alias(const struct lookup_path *path, size_t table, const char *alias)
{
    return table_at(path, table)->column_count > 0 &&
           name_equal(text_from(g_array_index(path->names.tables, struct named_table, table).alias),
                      text_from(alias));
}

/* The table's column that is meant, or NULL. A column of a view or a subquery is taken to keep its name. */
static const struct mysql_column *resolve(const struct lookup_path *path, size_t table,
                                          const struct named_column *mention)
{
    bool is_anothers = false;
    for (size_t i = 0; mention->qualifier && i < path->tables->len; i++)
        is_anothers |= has_alias(path, i, mention->qualifier);
    return is_anothers && !has_alias(path, table, mention->qualifier)
               ? NULL
               : mysql_table_find_column(table_at(path, table), mention->name);
}

static bool is_same_table(const struct mysql_table *left, const struct mysql_table *right)
{
    return strcmp(left->database, right->database) == 0 && strcmp(left->name, right->name) == 0;
}

static bool is_repeat(const struct lookup_path *path, size_t table)
{
    for (size_t i = 0; i < table; i++) {
        if (is_same_table(table_at(path, i), table_at(path, table)))
            return true;
    }
    return false;
}

static bool is_read(const struct lookup_path *path, const struct mysql_table *table,
                    const struct mysql_column *column)
{
    for (size_t i = 0; i < path->tables->len; i++) {
        for (size_t j = 0; is_same_table(table_at(path, i), table) && j < path->names.columns->len; j++) {
            const struct mysql_column *meant = resolve(path, i, mention_at(path, j));
            if (meant && meant->position == column->position)
                return true;
        }
    }
    return false;
}

/* Whether a rule acts on a change of that column, or with NULL of any. */
static bool is_watched(const struct rule_settings *settings, const struct mysql_table *table,
                       const char *column)
{
    for (size_t i = 0; i < settings->rules.count; i++) {
        const struct rule *rule = rules_at(settings, i);
        if (rule_matches_table(rule, text_from(table->database), text_from(table->name)) &&
            !(column && rule_ignores_column(rule, text_from(column))))
            return true;
    }
    return false;
}

static struct text literal_start(const struct rule_target *target)
{
    return target->key.parts[0].kind == PART_LITERAL ? target->key.parts[0].text : TEXT("");
}

/* Whether a template of `other` may give a key that the lookup of `rule` gives. */
static bool may_share_keys(const struct rule *rule, const struct rule *other)
{
    for (size_t i = 0; i < rule->target_count; i++) {
        for (size_t j = 0; rule_target_uses_lookup(&rule->targets[i]) && j < other->target_count; j++) {
            struct text own = literal_start(&rule->targets[i]), others = literal_start(&other->targets[j]);
            if (text_starts_with(own, others) || text_starts_with(others, own))
                return true;
        }
    }
    return false;
}

/* Only a note: a tag may cover the entries, or the rows there may never move. */
static void check_keys_are_shared(const struct rule *rule, const struct rule_settings *settings,
                                  const struct mysql_table *table, struct findings *findings)
{
    for (size_t i = 0; i < settings->rules.count; i++) {
        const struct rule *other = rules_at(settings, i);
        if (rule_matches_table(other, text_from(table->database), text_from(table->name)) &&
            may_share_keys(rule, other))
            return;
    }
    findings_note(
        findings,
        "rule %s: its lookup reads %s.%s, whose rules delete only other keys, so this rule's may stay "
        "stale when a row there moves or goes",
        rule->name, table->database, table->name);
}

void lookup_path_check_rules(const struct lookup_path *path, const struct rule_settings *settings,
                             struct findings *findings)
{
    for (size_t i = 0; i < path->tables->len; i++) {
        const struct mysql_table *table = table_at(path, i);
        if (table->column_count == 0 || is_repeat(path, i))
            continue;
        if (!is_watched(settings, table, NULL)) {
            findings_warn(findings, "add a rule for that table, with the same keys",
                          "rule %s: its lookup reads %s.%s, which has no rule, so keys stay stale when a row "
                          "there moves or goes",
                          path->rule->name, table->database, table->name);
            continue;
        }
        check_keys_are_shared(path->rule, settings, table, findings);
        for (const struct mysql_column *column = table->columns;
             column < table->columns + table->column_count; column++) {
            if (!is_watched(settings, table, column->name) && is_read(path, table, column))
                findings_warn(findings, "take it out of `ignore_columns`",
                              "rule %s: its lookup reads %s.%s.%s, which that table's rule ignores, so keys "
                              "stay stale when it changes",
                              path->rule->name, table->database, table->name, column->name);
        }
    }
}

/* The first mention in a condition of that column, or with NULL of any, preferring one with a placeholder. */
static const struct named_column *find_condition(const struct lookup_path *path, size_t table,
                                                 const char *name)
{
    const struct named_column *found = NULL;
    for (size_t i = 0; i < path->names.columns->len; i++) {
        const struct named_column *mention = mention_at(path, i);
        const struct mysql_column *column = mention->is_in_condition ? resolve(path, table, mention) : NULL;
        if (column && (!name || strcmp(column->name, name) == 0) &&
            (!found || (mention->mark && !found->mark)))
            found = mention;
    }
    return found;
}

/* MySQL then turns each row's text into a number. */
static bool compares_text_with_number(const struct lookup_path *path, size_t table,
                                      const struct named_column *mention)
{
    const struct mysql_column *column = resolve(path, table, mention);
    const struct template_part *part = lookup_query_part_at(&path->rule->lookup, mention->mark);
    return part && part->kind == PART_COLUMN && part->filter_count == 0 && strstr(column->type, "char") &&
           (path->types[part->column].kind == COLUMN_INTEGER ||
            path->types[part->column].kind == COLUMN_DECIMAL);
}

/* Whether an index leads from a placeholder to the table's rows. */
static bool is_entered(const struct lookup_path *path, size_t table)
{
    const struct mysql_table *definition = table_at(path, table);
    for (size_t i = 0; i < definition->index_count; i++) {
        const struct string_list columns = definition->indexes[i].columns;
        const struct named_column *mention;
        for (size_t j = 0; j < columns.count && (mention = find_condition(path, table, columns.items[j]));
             j++) {
            if (mention->mark && !compares_text_with_number(path, table, mention))
                return true;
        }
    }
    return false;
}

/* Whether it is sure that none does: every placeholder is compared with a known column, to no avail. */
static bool lacks_entry(const struct lookup_path *path)
{
    size_t unexplained = 0;
    for (size_t i = 0; i < path->rule->lookup.sql.part_count; i++)
        unexplained += path->rule->lookup.sql.parts[i].kind != PART_LITERAL;
    for (size_t i = 0; i < path->names.columns->len; i++) {
        bool is_known = false;
        for (size_t table = 0; mention_at(path, i)->mark && table < path->tables->len; table++) {
            if (is_entered(path, table))
                return false;
            is_known |= resolve(path, table, mention_at(path, i)) != NULL;
        }
        unexplained -= is_known;
    }
    return unexplained == 0;
}

static void report_scan(const struct lookup_path *path, size_t table, struct findings *findings)
{
    AUTO_ARENA(arena);
    const struct named_column *mention = find_condition(path, table, NULL);
    const char *advice = "add an index that starts with the columns by which the lookup finds those rows";
    if (mention && compares_text_with_number(path, table, mention))
        advice = arena_format(&arena, "%s is text, so compare it with CONCAT({...}), and give it an index",
                              mention->name);
    else if (mention && mention->mark)
        advice = arena_format(&arena, "add an index that starts with %s", mention->name);
    findings_warn(findings, advice, "rule %s: no index serves its lookup, so each change reads all of %s.%s",
                  path->rule->name, table_at(path, table)->database, table_at(path, table)->name);
}

void lookup_path_check_plan(const struct lookup_path *path, const struct mysql_result *plan,
                            struct findings *findings)
{
    enum { TABLE = 2, TYPE, POSSIBLE_KEYS, ROWS = 8, MARIADB_COLUMNS = 10 };
    size_t shift = plan->column_count > MARIADB_COLUMNS; /* MySQL has `partitions` after `table` */
    bool has_no_entry = lacks_entry(path);
    for (size_t table = 0; table < path->tables->len; table++) {
        const struct named_column *condition = find_condition(path, table, NULL);
        bool is_to_blame = false;
        for (size_t row = 0; row < plan->row_count; row++) {
            const char *type = mysql_result_string(plan, row, TYPE + shift);
            if (strcmp(type, "ALL") != 0 && strcmp(type, "index") != 0)
                continue;
            /* Which table the plan then starts with is chance. */
            if (has_no_entry)
                is_to_blame = condition && condition->mark;
            else if (has_alias(path, table, mysql_result_string(plan, row, TABLE)))
                is_to_blame |= (condition && !mysql_result_text(plan, row, POSSIBLE_KEYS + shift).data) ||
                               (mysql_result_integer(plan, row, ROWS + shift) >= LARGE_TABLE_ROWS &&
                                !is_entered(path, table));
        }
        if (is_to_blame)
            report_scan(path, table, findings);
    }
}
