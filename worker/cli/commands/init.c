#include <errno.h>
#include <stdio.h>

#include "common/config/reader.h"
#include "worker/cli/command.h"
#include "worker/cli/init_template.h"
#include "worker/config/invalidate_settings.h"
#include "worker/session/progress.h"

static char *mysql_url, *redis_url, *brokers, *change_topic;

static const char *choose(const char *option, const char *variable, const char *fallback)
{
    return option ? option : g_getenv(variable) ? g_getenv(variable) : fallback;
}

static bool read_url(const char *option, const char *quoted_url, const struct setting_section *section,
                     void *settings, struct arena *arena, struct error *error)
{
    return config_read("", text_from(arena_format(arena, "url: %s", quoted_url)), section, settings, arena,
                       error) ||
           error_prefix(error, "%s", option);
}

static bool read_mysql_url(const char *url, struct mysql_settings *mysql, struct arena *arena,
                           struct error *error)
{
    if (!url)
        return error_set(error,
                         "name the database: --mysql mysql://user@host:3306/database, with the password in "
                         "$MYSQL_PASSWORD; or set $MYSQL_URL");
    if (!read_url("--mysql", init_template_quote(url, arena), &mysql_section, mysql, arena, error))
        return false;
    if (mysql->url.password || !g_getenv("MYSQL_PASSWORD"))
        return true;
    /* Connects exactly as the new file will. */
    mysql->url.password = "";
    return read_url("$MYSQL_PASSWORD", init_template_quote_url(&mysql->url, "MYSQL_PASSWORD", arena),
                    &mysql_section, mysql, arena, error);
}

/* The binlog, unless Kafka is given. A file that reads the binlog may have Kafka for other things. */
static void choose_source(const struct configuration *existing, struct init_template *init_template)
{
    init_template->brokers = !brokers && existing->kafka
                                 ? existing->kafka->brokers
                                 : choose(brokers, "KAFKA_BROKERS", change_topic ? "127.0.0.1:9092" : NULL);
    init_template->group = existing->kafka ? existing->kafka->group : NULL;
    init_template->change_topic = change_topic;
    if (!change_topic && init_template->brokers &&
        (brokers || !existing->path || !invalidate_reads_binlog(existing)))
        init_template->change_topic = "^(__debezium-heartbeat[.])?cdc([.].*)?$";
}

/* Options come first, then an existing file, then the environment. */
static bool choose_servers(const struct configuration *existing, struct mysql_settings *mysql,
                           struct init_template *init_template, struct arena *arena, struct error *error)
{
    struct redis_settings redis = {0};
    if (!mysql_url && existing->mysql)
        *mysql = *existing->mysql;
    else if (!read_mysql_url(choose(mysql_url, "MYSQL_URL", NULL), mysql, arena, error))
        return false;
    if (!redis_url && existing->redis && !existing->redis->sentinel)
        redis = *existing->redis;
    else if (!read_url("--redis",
                       init_template_quote(choose(redis_url, "REDIS_URL", "redis://127.0.0.1:6379/0"), arena),
                       &redis_section, &redis, arena, error))
        return false;
    *init_template = (struct init_template){.redis = redis.url, .mysql = mysql->url};
    choose_source(existing, init_template);
    return (!init_template->change_topic || kafka_check_topic(init_template->change_topic, error)) &&
           (*mysql->url.path || error_set(error, "end the MySQL URL with the database, as in /shop"));
}

static bool is_wanted(const struct invocation *invocation, const char *table)
{
    bool is_named = invocation->argument_count == 0;
    for (int i = 0; i < invocation->argument_count; i++)
        is_named |= g_pattern_match_simple(invocation->arguments[i], table);
    return is_named && !g_str_has_prefix(table, "cachewarden_");
}

static bool check_names(const struct invocation *invocation, const struct mysql_table_names *names,
                        const char *database, struct error *error)
{
    for (int i = 0; i < invocation->argument_count; i++) {
        const char *pattern = invocation->arguments[i];
        size_t at = 0;
        while (at < names->count && !g_pattern_match_simple(pattern, names->names[at]))
            at++;
        if (at == names->count && strpbrk(pattern, "*?"))
            log_warning("no table of %s matches %s", database, pattern);
        else if (at == names->count)
            return error_set(error, "the database %s has no table %s, or the account has no grant on it",
                             database, pattern);
    }
    return true;
}

static bool read_tables(const struct invocation *invocation, const struct mysql_settings *mysql,
                        struct init_template *init_template, struct arena *arena, struct error *error)
{
    struct mysql_table_names names;
    struct mysql_connection *connection = mysql_connection_start(mysql, arena, error);
    if (!connection && strstr(error->message, "using password: NO"))
        return error_prefix(error, "put the account's password in $MYSQL_PASSWORD");
    if (!connection || !mysql_catalog_list_tables(connection, mysql->url.path, "*", &names, arena, error) ||
        !check_names(invocation, &names, mysql->url.path, error))
        return false;
    struct mysql_table *tables = ARENA_NEW(arena, struct mysql_table, names.count);
    struct progress progress = {.action = "reading", .unit = "tables", .total = (int64_t)names.count};
    bool is_read = true;
    for (size_t i = 0; is_read && i < names.count; i++) {
        if (is_wanted(invocation, names.names[i]))
            is_read = mysql_catalog_read_table(connection, names.databases[i], names.names[i],
                                               &tables[init_template->table_count++], arena, error);
        progress_add(&progress, 1);
    }
    progress_clear(&progress);
    init_template->tables = tables;
    return is_read && (init_template->table_count > 0 ||
                       error_set(error, "the account sees no %stable in the database %s",
                                 invocation->argument_count > 0 ? "such " : "", mysql->url.path));
}

static bool create_file(const char *path, const GString *text, struct error *error)
{
    FILE *file = fopen(path, "wxe");
    if (!file)
        return error_set(error, "cannot create %s: %s", path, g_strerror(errno));
    bool is_written = fputs(text->str, file) >= 0;
    if (fclose(file) == 0 && is_written)
        return true;
    error_write(error, "cannot write %s: %s", path, g_strerror(errno));
    remove(path);
    return false;
}

static bool deliver(const char *path, bool exists, const struct init_template *init_template,
                    struct error *error)
{
    g_autoptr(GString) text = g_string_new(NULL);
    size_t rules = init_template_render(init_template, text);
    if (exists) {
        fputs(text->str, stdout);
        log_warning("%s exists and is left as it is; the starter configuration went to standard output",
                    path);
        return true;
    }
    if (!create_file(path, text, error))
        return false;
    printf("Wrote %s, with rules for %zu of %zu tables. Next:\n", path, rules, init_template->table_count);
    printf("  - Edit its keys to match those that your application uses%s.\n",
           init_template->change_topic ? ", and name your topics" : "");
    if (!init_template->change_topic)
        printf("  - Let the account read the binlog; this prints the grants: cachewarden setup-sql -c %s\n",
               path);
    if (init_template->mysql.password)
        puts("  - Keep the MySQL password in $MYSQL_PASSWORD; the file doesn't hold it.");
    if (init_template->redis.password)
        puts("  - Keep the Redis password in $REDIS_PASSWORD.");
    printf("  - Run: cachewarden check -c %s\n", path);
    return true;
}

static enum exit_status run(const struct invocation *invocation)
{
    AUTO_ARENA(arena);
    struct error error;
    bool exists = g_file_test(invocation->path, G_FILE_TEST_EXISTS);
    const struct configuration *existing = &(struct configuration){0};
    if (exists && !mysql_url) {
        existing = configuration_load(invocation->path, &error);
        if (!existing)
            return command_fail(EXIT_USAGE, &error);
        ARENA_ADOPT(&arena, (void *)existing, configuration_release);
    }
    struct mysql_settings *mysql = ARENA_NEW(&arena, struct mysql_settings, 1);
    struct init_template init_template;
    if (!choose_servers(existing, mysql, &init_template, &arena, &error))
        return command_fail(EXIT_USAGE, &error);
    bool is_written = read_tables(invocation, mysql, &init_template, &arena, &error) &&
                      deliver(invocation->path, exists, &init_template, &error);
    return is_written ? EXIT_OK : command_fail(EXIT_FAILED, &error);
}

static const GOptionEntry options[] = {
    {"mysql", 0, 0, G_OPTION_ARG_STRING, &mysql_url,
     "The database to read (default: $MYSQL_URL). The password may be in $MYSQL_PASSWORD", "URL"},
    {"redis", 0, 0, G_OPTION_ARG_STRING, &redis_url,
     "The Redis cache (default: $REDIS_URL, or 127.0.0.1:6379)", "URL"},
    {"kafka", 0, 0, G_OPTION_ARG_STRING, &brokers,
     "Read changes from these Kafka brokers instead of the binlog (default: $KAFKA_BROKERS)", "HOST:PORT"},
    {"topic", 0, 0, G_OPTION_ARG_STRING, &change_topic,
     "The topic or pattern of change events (default: Debezium's, with topic.prefix=cdc)", "TOPIC"},
    {0},
};

COMMAND(init_command) = {
    .name = "init",
    .arguments = "[TABLE...]",
    .summary = "Write a starter configuration from a database's tables",
    .options = options,
    .takes_path_only = true,
    .run = run,
};
