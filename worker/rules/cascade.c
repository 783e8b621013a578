#include "worker/rules/cascade.h"

#include "worker/changes/sql_lexer.h"

static const struct datum *old_value(const struct change_event *event, const struct change_row *row,
                                     struct text column)
{
    const struct datum *old = name_find_column(row->previous, column);
    bool is_as_now =
        event->operation == CHANGE_DELETE ||
        (row->previous ? event->previous_is_partial : !!name_find_column(event->key_columns, column));
    return old || !is_as_now ? old : name_find_column(row->current, column);
}

const struct datum *cascade_value(const struct cascaded_column *column, const struct change_event *event,
                                  const struct change_row *row, bool is_new)
{
    static const struct datum null = {.span = 1, .kind = DATUM_NULL};
    if (is_new && column->is_nulled)
        return &null;
    if (!row || !column->origin || (is_new && column->is_changed && event->operation != CHANGE_UPDATE))
        return NULL;
    return is_new && column->is_changed ? name_find_column(row->current, text_from(column->origin))
                                        : old_value(event, row, text_from(column->origin));
}

static bool may_have_changed(const struct change_event *event, const struct change_row *row,
                             struct text column)
{
    if (!row || event->moves_key)
        return true;
    const struct datum *old = old_value(event, row, column), *new = name_find_column(row->current, column);
    if (!old || !new) /* a minimal image has every column that was assigned */
        return new || event->facts.format != MESSAGE_BINLOG;
    return old->kind != new->kind || !text_equal(old->text, new->text);
}

/* Under system versioning a DELETE is logged as an update of the row's end alone, a column that may be
 * hidden. */
static bool may_end_row(const struct change_event *event, const struct change_row *row,
                        const struct mysql_table *table)
{
    if (!table->row_end || !row)
        return table->row_end;
    if (name_find_column(row->current, text_from(table->row_end)))
        return may_have_changed(event, row, text_from(table->row_end));
    for (size_t i = 0; i < table->column_count; i++) {
        struct text name = text_from(table->columns[i].name);
        if (old_value(event, row, name) && name_find_column(row->current, name) &&
            may_have_changed(event, row, name))
            return false;
    }
    return true;
}

const struct cascaded_column *cascade_find_column(const struct cascade *cascade, struct text name)
{
    for (size_t i = 0; i < cascade->link->key->columns.count; i++) {
        if (name_equal(text_from(cascade->columns[i].name), name))
            return &cascade->columns[i];
    }
    return NULL;
}

static bool is_unique(const struct mysql_table *table, const char *column)
{
    for (const struct mysql_index *index = table->indexes; index < table->indexes + table->index_count;
         index++) {
        if (index->is_unique && index->columns.count == 1 &&
            g_ascii_strcasecmp(index->columns.items[0], column) == 0)
            return true;
    }
    return false;
}

/* Passes `name` or `qualifier.name`. */
static bool read_qualified(struct sql_statement *statement, struct text *qualifier, struct text *name)
{
    *qualifier = TEXT("");
    if (!sql_read_name(statement, name))
        return false;
    if (!sql_accept(statement, "."))
        return true;
    *qualifier = *name;
    return sql_read_name(statement, name);
}

/* Knows `SELECT ... FROM parent ... WHERE referenced = {column}`. A lookup that can be batched has no row
 * that fails that condition. */
bool cascade_empties_lookup(const struct cascade *cascade, const struct rule *rule)
{
    const struct mysql_foreign_key *key = cascade->link->key;
    const struct template_part *parts = rule->lookup.sql.parts;
    if (!cascade->is_parent_gone || !cascade->link->parent->has_rule || key->columns.count != 1 ||
        !is_unique(&cascade->link->parent->table, key->parent_columns.items[0]) ||
        rule->lookup.batched_part != 1 || parts[1].filter_count > 0 ||
        !cascade_find_column(cascade, parts[1].text))
        return false;
    AUTO_ARENA(arena);
    struct sql_statement statement = {.arena = &arena};
    struct text database, table, alias, qualifier, column;
    sql_begin(&statement, parts[0].text);
    if (!sql_accept(&statement, "SELECT"))
        return false;
    while (statement.kind != TOKEN_END && !sql_accept(&statement, "FROM"))
        sql_skip_term(&statement);
    if (!read_qualified(&statement, &database, &table) || !name_equal(table, text_from(key->parent_table)) ||
        (database.size > 0 && !name_equal(database, text_from(key->parent_database))))
        return false;
    sql_accept(&statement, "AS");
    if (sql_is_at(&statement, "WHERE") || !sql_read_name(&statement, &alias))
        alias = table;
    struct sql_statement condition = statement;
    while (statement.kind != TOKEN_END) {
        bool starts_condition = SQL_IS_AT_ANY(&statement, "WHERE", "AND");
        sql_skip_term(&statement);
        if (starts_condition)
            condition = statement;
    }
    return read_qualified(&condition, &qualifier, &column) &&
           name_equal(column, text_from(key->parent_columns.items[0])) &&
           (qualifier.size == 0 || name_equal(qualifier, alias) || name_equal(qualifier, table));
}

static bool may_be_spelt_otherwise(const struct table_link *link, size_t index)
{
    const struct mysql_column *child =
        mysql_table_find_column(&link->child->table, link->key->columns.items[index]);
    const struct mysql_column *parent =
        mysql_table_find_column(&link->parent->table, link->key->parent_columns.items[index]);
    if (!child || *child->collation)
        return !child || !g_str_has_suffix(child->collation, "_bin");
    bool has_zeros =
        strstr(child->declared_type, "zerofill") || (parent && strstr(parent->declared_type, "zerofill"));
    if (g_str_has_suffix(child->type, "int") && !has_zeros)
        return false;
    return parent ? strcmp(parent->declared_type, child->declared_type) != 0 : has_zeros;
}

static bool is_listed(const GArray *cascades, const struct cascade *cascade)
{
    for (unsigned i = 0; i < cascades->len; i++) {
        const struct cascade *other = &g_array_index(cascades, struct cascade, i);
        bool is_same = other->link == cascade->link && other->is_delete == cascade->is_delete &&
                       other->is_parent_gone == cascade->is_parent_gone;
        for (size_t j = 0; is_same && j < cascade->link->key->columns.count; j++) {
            const struct cascaded_column *left = &other->columns[j], *right = &cascade->columns[j];
            is_same = g_strcmp0(left->origin, right->origin) == 0 && left->is_changed == right->is_changed &&
                      left->is_nulled == right->is_nulled && left->is_inexact == right->is_inexact;
        }
        if (is_same)
            return true;
    }
    return false;
}

struct walk {
    const struct change_event *event;
    const struct change_row *row;
    GArray *cascades;
    struct arena *arena;
};

/* `above` is what happens to the link's parent, or NULL if that is the event's table. */
static void take_link(const struct walk *walk, const struct table_link *link, const struct cascade *above,
                      bool is_delete)
{
    const struct mysql_foreign_key *key = link->key;
    if (!(is_delete ? key->acts_on_delete : key->acts_on_update))
        return;
    bool nulls = is_delete ? key->nulls_on_delete : key->nulls_on_update, acts = is_delete;
    struct cascade cascade = {link, is_delete && !nulls, is_delete,
                              ARENA_NEW(walk->arena, struct cascaded_column, key->columns.count)};
    for (size_t i = 0; i < key->columns.count; i++) {
        struct cascaded_column *column = &cascade.columns[i];
        struct text name = text_from(key->parent_columns.items[i]);
        const struct cascaded_column *referenced = above ? cascade_find_column(above, name) : NULL;
        if (referenced)
            *column = *referenced;
        else if (!above)
            *column = (struct cascaded_column){.origin = name.data,
                                               .is_changed = !is_delete &&
                                                             may_have_changed(walk->event, walk->row, name)};
        acts |= column->is_changed;
        column->name = key->columns.items[i];
        column->is_changed |= nulls;
        column->is_nulled |= nulls;
    }
    for (size_t i = 0; acts && i < key->columns.count; i++)
        cascade.columns[i].is_inexact |= may_be_spelt_otherwise(link, i);
    if (acts && !is_listed(walk->cascades, &cascade))
        g_array_append_val(walk->cascades, cascade);
}

void cascade_follow(const struct foreign_keys *keys, const struct table_link *links,
                    const struct change_event *event, const struct change_row *row, GArray *cascades,
                    struct arena *arena)
{
    const struct walk walk = {event, row, cascades, arena};
    unsigned next = cascades->len;
    for (const struct table_link *link = links; link; link = link->sibling) {
        if (event->operation != CHANGE_UPDATE || may_end_row(event, row, &link->parent->table))
            take_link(&walk, link, NULL, true);
        /* The binlog's reader passes no update of a hidden table. */
        bool is_unread = link->parent->is_hidden && event->facts.format == MESSAGE_BINLOG;
        if (event->operation == CHANGE_UPDATE ||
            (!is_unread && (event->operation != CHANGE_DELETE || event->moves_key)))
            take_link(&walk, link, NULL, false);
    }
    /* A cycle ends once it brings nothing new. */
    for (; next < cascades->len; next++) {
        const struct cascade above = g_array_index(cascades, struct cascade, next);
        const struct mysql_table *table = &above.link->child->table;
        for (const struct table_link *link =
                 foreign_keys_from(keys, text_from(table->database), text_from(table->name));
             link; link = link->sibling)
            take_link(&walk, link, &above, above.is_delete);
    }
}
