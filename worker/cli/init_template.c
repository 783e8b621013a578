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

static bool append_rule(const struct mysql_table *table, GString *out, struct arena *arena)
{
    const struct mysql_index *identity = find_identity(table);
    const char *key = identity && is_plain_name(table->database) && is_plain_name(table->name)
                          ? make_template(table, table->name, identity->columns, arena)
                          : NULL;
    if (!key) {
        g_string_append_printf(out, "    # %s has no rule: %s.\n", quote_table(table, arena),
                               identity ? "its names have characters that mean something in a rule"
                                        : "it has no primary key or unique index");
        return false;
    }
    g_string_append_printf(out, "    - table: %s\n      keys:\n        - %s\n", quote_table(table, arena),
                           key);
    append_suggestions(table, identity, out, arena);
    return true;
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
            out, "  # Changes come straight from MySQL's binlog. `cachewarden setup-sql` prints the grants.\n"
                 "  binlog: true\n"
                 "  # A start with no stored position, such as the first, slowly deletes all the keys of the "
                 "rules.\n"
                 "  # This spares them, but leaves stale keys if the position is ever lost.\n"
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
        out, "  # Make it longer than your slowest read and refill.\n"
             "  second_delete_after: 1s\n"
             "  # These keys are guesses: spell each exactly as your application does, and remove the\n"
             "  # tables that it doesn't cache. `cachewarden explain` shows the keys of an event.\n"
             "  rules:\n");
    size_t rules = 0;
    for (size_t i = 0; i < init_template->table_count; i++)
        rules += append_rule(&init_template->tables[i], out, &arena);
    append_write_behind(init_template, out, &arena);
    return rules;
}
