#include "worker/cli/init_template.h"

/* Everything outside ASCII's visible characters that YAML could take for a line break, or refuse. */
static bool needs_escape(gunichar character)
{
    return g_unichar_iscntrl(character) || character == 0x2028 || character == 0x2029 || character == 0xFEFF;
}

const char *init_template_quote(const char *text, struct arena *arena)
{
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    g_autoptr(GString) quoted = g_string_new(NULL);
    for (const char *at = valid; *at; at = g_utf8_next_char(at)) {
        gunichar character = g_utf8_get_char(at);
        if (character == '"' || character == '\\')
            g_string_append_c(quoted, '\\');
        if (needs_escape(character))
            g_string_append_printf(quoted, "\\u%04x", character);
        else
            g_string_append_unichar(quoted, character);
    }
    g_string_replace(quoted, "${", "$${", 0);
    return arena_format(arena, "\"%s\"", quoted->str);
}

const char *init_template_quote_url(const struct url *url, const char *variable, struct arena *arena)
{
    g_autofree char *user = g_uri_escape_string(url->user ? url->user : "", NULL, TRUE);
    g_autofree char *path = g_uri_escape_string(url->path, NULL, TRUE);
    const char *password = url->password ? arena_format(arena, ":${%s}", variable) : "";
    return arena_format(arena, "\"%s://%s%s%s%s/%s\"", url->scheme, user, password,
                        *user || *password ? "@" : "", url->address.name, path);
}

/* Whether it means only itself, both in a rule's `table` and in a template. */
static bool is_plain_name(const char *name)
{
    return !strpbrk(name, "{}|@*.") && name[0] != ' ' && !g_str_has_suffix(name, " ");
}

/* As "orders:{shop}:{id}". NULL if a template can't name one of the columns. */
static const char *make_template(const struct mysql_table *table, const char *prefix,
                                 struct string_list columns, struct arena *arena)
{
    const char *template = prefix;
    for (size_t i = 0; i < columns.count; i++) {
        const struct mysql_column *column = mysql_table_find_column(table, columns.items[i]);
        if (!column || !is_plain_name(column->name))
            return NULL;
        bool is_binary = strstr(column->type, "binary") || strstr(column->type, "blob");
        template = arena_format(arena, "%s:{%s%s}", template, column->name, is_binary ? "|hex" : "");
    }
    return columns.count > 0 ? init_template_quote(template, arena) : NULL;
}

static const struct mysql_index *find_identity(const struct mysql_table *table)
{
    const struct mysql_index *identity = mysql_table_find_index(table, "PRIMARY");
    for (size_t i = 0; !identity && i < table->index_count; i++) {
        if (table->indexes[i].is_unique && table->indexes[i].columns.count > 0)
            identity = &table->indexes[i];
    }
    return identity;
}

static void append_suggestions(const struct mysql_table *table, const struct mysql_index *identity,
                               GString *out, struct arena *arena)
{
    for (const struct mysql_index *index = table->indexes; index < table->indexes + table->index_count;
         index++) {
        if (index == identity || !index->is_unique || index->columns.count == 0)
            continue;
        const char *prefix = arena_format(arena, "%s:by-%s", table->name, index->columns.items[0]);
        const char *key = make_template(table, prefix, index->columns, arena);
        if (key)
            g_string_append_printf(out, "        # - %s\n", key);
    }
    const char *heading = "      # tags:\n";
    for (size_t i = 0; i < table->foreign_key_count; i++) {
        const struct mysql_foreign_key *foreign = &table->foreign_keys[i];
        const char *prefix = arena_format(arena, "%s-of-%s", table->name, foreign->parent_table);
        const char *tag =
            is_plain_name(prefix) ? make_template(table, prefix, foreign->columns, arena) : NULL;
        if (!tag)
            continue;
        g_string_append_printf(out, "%s      #   - %s\n", heading, tag);
        heading = "";
    }
}

static const char *quote_table(const struct mysql_table *table, struct arena *arena)
{
    return init_template_quote(arena_format(arena, "%s.%s", table->database, table->name), arena);
}

/* NULL if the table gets no rule. */
static const char *make_key(const struct mysql_table *table, struct arena *arena)
{
    const struct mysql_index *identity = find_identity(table);
    return identity && is_plain_name(table->database) && is_plain_name(table->name)
               ? make_template(table, table->name, identity->columns, arena)
               : NULL;
}

static bool append_rule(const struct mysql_table *table, GString *out, struct arena *arena)
{
    const struct mysql_index *identity = find_identity(table);
    const char *key = make_key(table, arena);
    if (!key) {
        g_string_append_printf(out, "    # %s has no rule: %s.\n", quote_table(table, arena),
                               identity ? "its name, or a column's, has characters that are special in a rule"
                                        : "it has no primary key or unique index");
        return false;
    }
    g_string_append_printf(out, "    - table: %s\n      keys:\n        - %s\n", quote_table(table, arena),
                           key);
    append_suggestions(table, identity, out, arena);
    return true;
}

/* A foreign key, seen from one of its ends. */
struct link {
    const struct mysql_table *near, *far;
    struct string_list near_columns, far_columns;
    const struct mysql_foreign_key *key;
    bool leads_to_child;
};

/* The suggestions for the entries of one table. */
struct joins {
    GHashTable *links; /* for each table, a GArray of those that start there */
    GHashTable *names; /* of the rules so far */
    const struct mysql_table *entry;
    GString *out;
    struct arena *arena;
};

static bool are_plain_names(struct string_list names)
{
    for (size_t i = 0; i < names.count; i++) {
        if (!is_plain_name(names.items[i]))
            return false;
    }
    return true;
}

/* Only between tables that have rules, since a lookup needs one on each table that it reads. */
static GHashTable *list_links(const struct init_template *init_template, struct arena *arena)
{
    GHashTable *links = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_array_unref);
    g_autoptr(GHashTable) by_name = g_hash_table_new(g_str_hash, g_str_equal);
    const struct mysql_table *end = init_template->tables + init_template->table_count;
    for (const struct mysql_table *table = init_template->tables; table < end; table++) {
        g_hash_table_insert(links, (void *)table, g_array_new(FALSE, FALSE, sizeof(struct link)));
        if (make_key(table, arena))
            g_hash_table_insert(by_name, (void *)table->name, (void *)table);
    }
    for (const struct mysql_table *child = init_template->tables; child < end; child++) {
        for (size_t i = 0; g_hash_table_contains(by_name, child->name) && i < child->foreign_key_count; i++) {
            const struct mysql_foreign_key *key = &child->foreign_keys[i];
            const struct mysql_table *parent = g_hash_table_lookup(by_name, key->parent_table);
            if (!parent || strcmp(parent->database, key->parent_database) != 0 ||
                !are_plain_names(key->columns) || !are_plain_names(key->parent_columns))
                continue;
            g_array_append_vals(g_hash_table_lookup(links, child),
                                &(struct link){child, parent, key->columns, key->parent_columns, key, false},
                                1);
            g_array_append_vals(g_hash_table_lookup(links, parent),
                                &(struct link){parent, child, key->parent_columns, key->columns, key, true},
                                1);
        }
    }
    return links;
}

/* `columns` are those of `holder` that have the entry's identity. */
static void append_join(struct joins *joins, const struct mysql_table *changed, const char *lookup,
                        const struct mysql_table *holder, struct string_list columns)
{
    struct arena *arena = joins->arena;
    const char *stem = arena_format(arena, "%s-with-%s", joins->entry->name, changed->name), *name = stem;
    for (int number = 2; !g_hash_table_add(joins->names, (void *)name); number++)
        name = arena_format(arena, "%s-%d", stem, number);
    g_string_append_printf(joins->out, "    # - name: %s\n    #   table: %s\n",
                           init_template_quote(name, arena), quote_table(changed, arena));
    if (lookup)
        g_string_append_printf(joins->out, "    #   lookup: %s\n", init_template_quote(lookup, arena));
    g_string_append_printf(joins->out, "    #   keys: [%s]\n",
                           make_template(holder, joins->entry->name, columns, arena));
}

/* For a change at the far end, it selects these columns of the near one. */
static void append_lookup(struct joins *joins, const struct link *link, struct string_list columns)
{
    g_autoptr(GString) sql = g_string_new(NULL);
    for (size_t i = 0; i < columns.count; i++)
        sql_append(sql, i > 0 ? ", %n" : "SELECT %n", columns.items[i]);
    sql_append(sql, " FROM %n", link->near->name);
    for (size_t i = 0; i < link->near_columns.count; i++)
        sql_append(sql, " %s %n = {%s}", i > 0 ? "AND" : "WHERE", link->near_columns.items[i],
                   link->far_columns.items[i]);
    append_join(joins, link->far, sql->str, link->near, columns);
}

/* The far columns that equal these near ones; none unless the link has them all. */
static struct string_list follow_columns(const struct link *link, struct string_list near,
                                         struct arena *arena)
{
    struct string_list far = {ARENA_NEW(arena, const char *, near.count), 0};
    for (size_t i = 0; i < near.count; i++) {
        for (size_t j = 0; far.count == i && j < link->near_columns.count; j++) {
            if (g_ascii_strcasecmp(near.items[i], link->near_columns.items[j]) == 0)
                far.items[far.count++] = link->far_columns.items[j];
        }
    }
    return far.count == near.count ? far : (struct string_list){0};
}

/* An entry may show its row's parents, children and grandchildren, and the other side of a table of pairs. */
static void append_joins_of_entry(struct joins *joins)
{
    const GArray *links = g_hash_table_lookup(joins->links, joins->entry);
    for (unsigned i = 0; i < links->len; i++) {
        const struct link *link = &g_array_index(links, struct link, i);
        const struct string_list identity = find_identity(joins->entry)->columns;
        const struct string_list held = follow_columns(link, identity, joins->arena);
        if (held.count == 0) {
            append_lookup(joins, link, identity);
            continue;
        }
        append_join(joins, link->far, NULL, link->far, held);
        const GArray *onward = g_hash_table_lookup(joins->links, link->far);
        for (unsigned j = 0; link->leads_to_child && j < onward->len; j++) {
            const struct link *next = &g_array_index(onward, struct link, j);
            if (next->key != link->key && (next->leads_to_child || link->far->foreign_key_count == 2))
                append_lookup(joins, next, held);
        }
    }
}

static void append_joins(const struct init_template *init_template, GString *out, struct arena *arena)
{
    g_autoptr(GHashTable) links = list_links(init_template, arena);
    g_autoptr(GHashTable) names = g_hash_table_new(g_str_hash, g_str_equal);
    for (const struct mysql_table *table = init_template->tables;
         table < init_template->tables + init_template->table_count; table++) {
        if (((GArray *)g_hash_table_lookup(links, table))->len == 0)
            continue;
        g_string_append_printf(
            out,
            "\n"
            "    # If %s shows rows of other tables, uncomment the rule for each of those tables.\n",
            make_key(table, arena));
        append_joins_of_entry(&(struct joins){links, names, table, out, arena});
    }
}

static void append_servers(const struct init_template *init_template, GString *out, struct arena *arena)
{
    g_string_append(out,
                    "# A first configuration. `cachewarden check` examines it, and `cachewarden reference\n"
                    "# settings` lists every setting. Passwords come from the environment, or from a\n"
                    "# `password_file` beside the URL.\n");
    if (init_template->brokers)
        g_string_append_printf(
            out,
            "kafka:\n"
            "  brokers: %s\n"
            "  # Instances with the same group share the work, so they must have the same cache and rules.\n"
            "  # Give each other deployment, such as staging, a group of its own.\n"
            "  group: %s\n",
            init_template_quote(init_template->brokers, arena),
            init_template->group ? init_template_quote(init_template->group, arena)
                                 : arena_format(arena, "cachewarden-%08x", g_random_int()));
    g_string_append_printf(out, "redis:\n  url: %s\nmysql:\n  url: %s\n",
                           init_template_quote_url(&init_template->redis, "REDIS_PASSWORD", arena),
                           init_template_quote_url(&init_template->mysql, "MYSQL_PASSWORD", arena));
}

static void append_source(const struct init_template *init_template, GString *out, struct arena *arena)
{
    if (init_template->change_topic)
        g_string_append_printf(
            out,
            "  # Where Debezium, Canal or Maxwell publishes: names, or patterns that start with ^.\n"
            "  change_topics: [%s]\n",
            init_template_quote(init_template->change_topic, arena));
    else
        g_string_append(
            out,
            "  # Changes come straight from MySQL's binlog. `cachewarden setup-sql` prints the grants.\n"
            "  binlog: true\n"
            "  # With no stored binlog position, as at the first start, the worker slowly deletes every key\n"
            "  # that matches a rule. `start_from` skips that, but leaves stale keys if the position is "
            "lost.\n"
            "  # start_from: latest\n");
    if (init_template->brokers)
        g_string_append(out, "  # Where applications ask for keys to be deleted. Create the topic first.\n"
                             "  # message_topics: [cache.delete]\n");
}

static void append_write_behind(const struct init_template *init_template, GString *out, struct arena *arena)
{
    g_string_append_printf(
        out,
        "\n# Write-behind applies applications' write messages to MySQL. Keep only the tables that they\n"
        "# may write. A table that also has a rule above needs `cache_aside: true` in that rule.\n"
        "# write_behind:\n"
        "#   %s: [cache.write]\n"
        "#   wal_dir: ./wal\n"
        "#   tables:\n",
        init_template->brokers ? "topics" : "streams");
    for (size_t i = 0; i < init_template->table_count; i++) {
        if (init_template->tables[i].is_transactional)
            g_string_append_printf(out, "#     - table: %s\n", quote_table(&init_template->tables[i], arena));
    }
}

size_t init_template_render(const struct init_template *init_template, GString *out)
{
    AUTO_ARENA(arena);
    append_servers(init_template, out, &arena);
    g_string_append(out, "\ninvalidate:\n");
    append_source(init_template, out, &arena);
    g_string_append(
        out,
        "  # Each key is deleted again after this delay. Make it longer than your slowest cache refill.\n"
        "  second_delete_after: 1s\n"
        "  # These keys are guesses: spell each exactly as your application does, and remove the\n"
        "  # tables that it doesn't cache. `cachewarden explain` shows the keys of an event.\n"
        "  rules:\n");
    size_t rules = 0;
    for (size_t i = 0; i < init_template->table_count; i++)
        rules += append_rule(&init_template->tables[i], out, &arena);
    append_joins(init_template, out, &arena);
    append_write_behind(init_template, out, &arena);
    return rules;
}
