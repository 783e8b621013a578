#include "worker/database/update_times.h"

#include "common/clock.h"
#include "common/hash_table.h"
#include "common/mysql/catalog.h"
#include "common/sql/name.h"

enum {
    LISTINGS_IN_TIMEOUT = 3,
    MOST_TABLES_OPENED = 200, /* half of MariaDB's default table_definition_cache */
    PRECISE_CLOCK_READ_MS = 200,
    MOST_CHECKSUM_ROWS = 5000,
    MOST_CHECKSUM_BYTES = 1024 * 1024,
    CHECKSUM_BUDGET_MS = 100,
    SLOW_CHECKSUM_MS = 500,
    CHECKSUM_PAUSE_MS = 10 * 60 * 1000,
};

struct listed_table {
    const char *database, *table, *name;
    const char *engine; /* interned; NULL until it is known */
    struct table_sample sample;
    bool may_cascade;
    bool had_rows, is_small, is_skipped;
    int64_t checksum_at_ms, no_checksum_until_ms;
};

/* The tables of one listing, those of a database together. */
struct table_listing {
    struct listed_table *tables;
    size_t count;
    GHashTable *by_name;
    GArray *gaps;
    int64_t listed_ms; /* monotonic */
    struct arena arena;
};

struct table_survey {
    struct mysql_connection *connection;
    struct table_selection selection;
    int64_t started_ms; /* monotonic */
    struct table_listing listing;
    bool has_result;
    int64_t clock_offset_ms;
    struct mysql_server server;
    int64_t xa_commits, truncates;
    int64_t truncate_seen_ms; /* monotonic: when that count last rose */
    struct arena scratch;
};

bool table_selection_has(const struct table_selection *selection, struct text database, struct text table)
{
    for (size_t i = 0; i < selection->rule_count; i++) {
        if (rule_matches_table(&selection->rules[i], database, table)) {
            g_autofree char *name = g_strdup_printf("%.*s.%.*s", TEXT_FORMAT(database), TEXT_FORMAT(table));
            return !feed_watch_ignores(selection->settings, name);
        }
    }
    return false;
}

static bool allows_cascades(const struct table_selection *selection, struct text database, struct text table)
{
    for (size_t i = 0; i < selection->rule_count; i++) {
        if (!selection->rules[i].allows_cascades && rule_matches_table(&selection->rules[i], database, table))
            return false;
    }
    return true;
}

void survey_result_free(struct survey_result *result)
{
    if (!result)
        return;
    g_array_unref(result->tables);
    g_array_unref(result->gaps);
    arena_free(&result->arena);
    g_free(result);
}

struct table_survey *table_survey_new(struct mysql_connection *connection, struct table_selection selection)
{
    struct table_survey *survey = g_new(struct table_survey, 1);
    *survey = (struct table_survey){
        .connection = connection, .selection = selection, .started_ms = clock_monotonic_ms()};
    return survey;
}

void table_survey_free(struct table_survey *survey)
{
    if (!survey)
        return;
    arena_free(&survey->listing.arena);
    arena_free(&survey->scratch);
    g_free(survey);
}

static void add_gap(GArray *gaps, struct arena *arena, struct survey_gap gap)
{
    gap.name = arena_copy(arena, text_from(gap.name)).data;
    gap.reason = arena_copy(arena, text_from(gap.reason)).data;
    g_array_append_val(gaps, gap);
}

/* Rules match in any letter case, and SQL may not. Names alone cost little, since no table is opened. */
static bool read_names(struct table_survey *survey, struct mysql_result *names, struct error *error)
{
    struct mysql_result databases;
    if (!mysql_connection_query(survey->connection, &databases, &survey->scratch, error,
                                "SELECT SCHEMA_NAME FROM information_schema.SCHEMATA"))
        return false;
    g_autoptr(GString) list = g_string_new(NULL);
    for (size_t row = 0; row < databases.row_count; row++) {
        struct text database = mysql_result_text(&databases, row, 0);
        size_t i = 0;
        while (i < survey->selection.rule_count &&
               !name_matches(survey->selection.rules[i].pattern.database, database))
            i++;
        if (i < survey->selection.rule_count && !mysql_catalog_is_system_database(database.data))
            sql_append(list, list->len ? ", %t" : "%t", database.data);
    }
    *names = (struct mysql_result){0};
    return list->len == 0 ||
           mysql_connection_query(survey->connection, names, &survey->scratch, error,
                                  "SELECT TABLE_SCHEMA, TABLE_NAME FROM "
                                  "information_schema.TABLES WHERE TABLE_SCHEMA IN (%s) ORDER BY 1, 2",
                                  list->str);
}

/* MySQL hides a table from an account that has no grant on it, but refuses a query on it in other words. */
static bool explain_absence(struct table_survey *survey, const struct rule *rule,
                            struct table_listing *listing, struct error *error)
{
    struct arena *scratch = &survey->scratch;
    if (mysql_connection_run(survey->connection, error, "SELECT 1 FROM %n.%n LIMIT 0",
                             arena_copy(scratch, rule->pattern.database).data,
                             arena_copy(scratch, rule->pattern.table).data))
        return true;
    enum mysql_failure failure = mysql_connection_failure(survey->connection);
    add_gap(listing->gaps, &listing->arena,
            failure == MYSQL_FAILURE_ACCESS
                ? (struct survey_gap){rule->table_text,
                                      "MySQL shows the account no such table; grant it SELECT", false}
                : (struct survey_gap){rule->table_text, "MySQL has no such table", true});
    return mysql_connection_is_open(survey->connection);
}

static bool explain_absences(struct table_survey *survey, const struct mysql_result *names,
                             struct table_listing *listing, struct error *error)
{
    const struct table_selection *selection = &survey->selection;
    for (const struct rule *rule = selection->rules; rule < selection->rules + selection->rule_count;
         rule++) {
        size_t row = 0;
        while (row < names->row_count &&
               !rule_matches_table(rule, mysql_result_text(names, row, 0), mysql_result_text(names, row, 1)))
            row++;
        if (row == names->row_count && !feed_watch_ignores(selection->settings, rule->table_text) &&
            !explain_absence(survey, rule, listing, error))
            return false;
    }
    return true;
}

static void add_table(struct table_survey *survey, struct table_listing *listing, struct text database,
                      struct text table_name)
{
    const char *name = arena_format(&listing->arena, "%s.%s", database.data, table_name.data);
    const struct listed_table *old =
        survey->listing.by_name ? g_hash_table_lookup(survey->listing.by_name, name) : NULL;
    struct listed_table *table = &listing->tables[listing->count++];
    *table = old ? *old : (struct listed_table){0};
    table->database = arena_copy(&listing->arena, database).data;
    table->table = name + database.size + 1;
    table->name = name;
    table->may_cascade = allows_cascades(&survey->selection, database, table_name);
    g_hash_table_insert(listing->by_name, (char *)name, table);
}

static bool list_tables(struct table_survey *survey, struct error *error)
{
    struct mysql_result names;
    if (!read_names(survey, &names, error))
        return false;
    struct table_listing listing = {.listed_ms = clock_monotonic_ms()};
    listing.by_name = arena_table_new(&listing.arena, g_str_hash, g_str_equal);
    listing.gaps =
        ARENA_ADOPT(&listing.arena, g_array_new(false, false, sizeof(struct survey_gap)), g_array_unref);
    listing.tables = ARENA_NEW(&listing.arena, struct listed_table, MIN(names.row_count, SURVEY_MOST_TABLES));
    for (size_t row = 0; row < names.row_count && listing.gaps->len == 0; row++) {
        struct text database = mysql_result_text(&names, row, 0), table = mysql_result_text(&names, row, 1);
        if (!table_selection_has(&survey->selection, database, table))
            continue;
        if (listing.count < SURVEY_MOST_TABLES)
            add_table(survey, &listing, database, table);
        else
            add_gap(listing.gaps, &listing.arena,
                    (struct survey_gap){"further tables", "the rules match more than the limit of 50,000",
                                        false});
    }
    if (!explain_absences(survey, &names, &listing, error)) {
        arena_free(&listing.arena);
        return false;
    }
    arena_free(&survey->listing.arena);
    survey->listing = listing;
    return true;
}

static bool read_clock(struct table_survey *survey, struct error *error)
{
    struct mysql_result now;
    int64_t asked_ms = clock_monotonic_ms();
    if (!mysql_connection_query(survey->connection, &now, &survey->scratch, error,
                                "SELECT FLOOR(UNIX_TIMESTAMP(NOW(3)) * 1000)"))
        return false;
    int64_t offset_ms = mysql_result_integer(&now, 0, 0) - asked_ms,
            delay_ms = clock_monotonic_ms() - asked_ms;
    /* A slow answer corrects the offset only as far as it must. */
    survey->clock_offset_ms = !survey->has_result || delay_ms < PRECISE_CLOCK_READ_MS
                                  ? offset_ms
                                  : CLAMP(survey->clock_offset_ms, offset_ms - delay_ms, offset_ms);
    return true;
}

/* A table that turns up later with an old creation time was renamed or granted, and its past is unknown. */
static int64_t watched_since_ms(const struct table_survey *survey, const struct table_sample *sample)
{
    int64_t started_ms = survey->started_ms + survey->clock_offset_ms;
    bool is_new = sample->created_ms >=
                  MAX(started_ms - 1000, sample->sampled_ms - survey->selection.settings->timeout_ms - 1000);
    return !survey->has_result ? started_ms : is_new ? sample->created_ms - 1 : sample->sampled_ms;
}

static void store_times(struct table_survey *survey, const struct mysql_result *rows, size_t row,
                        struct listed_table *table, int64_t sampled_ms)
{
    struct table_sample *sample = &table->sample;
    int64_t updated_ms = mysql_result_integer(rows, row, 2) * 1000;
    table->engine = g_intern_string(mysql_result_string(rows, row, 1));
    table->is_small = mysql_result_integer(rows, row, 4) <= MOST_CHECKSUM_ROWS &&
                      mysql_result_integer(rows, row, 5) <= MOST_CHECKSUM_BYTES;
    /* A checksum from within the second of the last change may have missed a part of it. */
    if (updated_ms != sample->updated_ms || table->checksum_at_ms < updated_ms + 1000)
        sample->checksum = 0;
    sample->sampled_ms = sampled_ms;
    sample->updated_ms = updated_ms;
    sample->created_ms = mysql_result_integer(rows, row, 3) * 1000;
    table->had_rows = sample->rows > 0;
    sample->rows = mysql_result_integer(rows, row, 4);
    sample->next_id = mysql_result_integer(rows, row, 6);
    if (sample->watched_since_ms == 0)
        sample->watched_since_ms = watched_since_ms(survey, sample);
}

static struct listed_table *find_table(struct table_survey *survey, const char *database, const char *table)
{
    return g_hash_table_lookup(survey->listing.by_name,
                               arena_format(&survey->scratch, "%s.%s", database, table));
}

/* For tables of one database. MariaDB leaves out one that DDL has locked, or gives it no engine. */
static bool read_times(struct table_survey *survey, const struct listed_table *tables, size_t count,
                       struct error *error)
{
    g_autoptr(GString) list = g_string_new(NULL);
    for (size_t i = 0; i < count; i++) {
        if (!tables[i].is_skipped)
            sql_append(list, list->len ? ", %t" : "%t", tables[i].table);
    }
    if (list->len == 0)
        return true;
    int64_t sampled_ms = clock_monotonic_ms() + survey->clock_offset_ms;
    struct mysql_result rows;
    if (!mysql_connection_query(
            survey->connection, &rows, &survey->scratch, error,
            "SELECT TABLE_NAME, ENGINE, UNIX_TIMESTAMP(UPDATE_TIME), UNIX_TIMESTAMP(CREATE_TIME), "
            "TABLE_ROWS, DATA_LENGTH, AUTO_INCREMENT FROM information_schema.TABLES "
            "WHERE TABLE_SCHEMA = %t AND TABLE_NAME IN (%s) AND ENGINE IS NOT NULL",
            tables->database, list->str))
        return false;
    for (size_t row = 0; row < rows.row_count; row++) {
        struct listed_table *table = find_table(survey, tables->database, mysql_result_string(&rows, row, 0));
        if (table)
            store_times(survey, &rows, row, table, sampled_ms);
    }
    return true;
}

/* MariaDB opens a table to give its times, and forgets the last change of one that drops out of its cache. So
 * of many tables, only those are read that something else has opened. */
static bool skip_closed_tables(struct table_survey *survey, struct error *error)
{
    const struct table_listing *listing = &survey->listing;
    bool skips =
        mysql_connection_server(survey->connection)->is_mariadb && listing->count > MOST_TABLES_OPENED;
    struct mysql_result open = {0};
    if (skips &&
        !mysql_connection_query(survey->connection, &open, &survey->scratch, error, "SHOW OPEN TABLES"))
        return false;
    for (struct listed_table *table = listing->tables; table < listing->tables + listing->count; table++) {
        table->is_skipped = skips;
        if (!skips)
            continue;
        table->sample.sampled_ms = clock_monotonic_ms() + survey->clock_offset_ms;
        if (table->sample.watched_since_ms == 0 && !survey->has_result)
            table->sample.watched_since_ms = watched_since_ms(survey, &table->sample);
        table->is_skipped = table->sample.watched_since_ms != 0;
    }
    for (size_t row = 0; row < open.row_count; row++) {
        struct listed_table *table =
            find_table(survey, mysql_result_string(&open, row, 0), mysql_result_string(&open, row, 1));
        if (table)
            table->is_skipped = false;
    }
    return true;
}

static bool read_all_times(struct table_survey *survey, struct error *error)
{
    const struct mysql_server *server = mysql_connection_server(survey->connection);
    bool caches_times = !server->is_mariadb && server->version >= 80003;
    if (!mysql_connection_run(survey->connection, error, "SET SESSION lock_wait_timeout = 1%s",
                              caches_times ? ", information_schema_stats_expiry = 0" : ""))
        return false;
    const struct table_listing *listing = &survey->listing;
    for (size_t first = 0, end = 0; first < listing->count; first = end) {
        while (end < listing->count &&
               strcmp(listing->tables[end].database, listing->tables[first].database) == 0)
            end++;
        if (!read_times(survey, listing->tables + first, end - first, error))
            return false;
    }
    return true;
}

/* The server counts a TRUNCATE when it begins, and it may then wait for a lock. */
static bool follows_truncate(struct table_survey *survey, int64_t truncates)
{
    if (survey->has_result && truncates > survey->truncates)
        survey->truncate_seen_ms = clock_monotonic_ms();
    survey->truncates = truncates;
    return survey->truncate_seen_ms != 0 &&
           clock_monotonic_ms() - survey->truncate_seen_ms <= survey->selection.settings->timeout_ms;
}

/* Fills in what the samples say about the server. One that refuses to show its status may do anything. */
static bool read_server(struct table_survey *survey, struct table_sample *model, struct error *error)
{
    const struct mysql_server *server = mysql_connection_server(survey->connection);
    struct mysql_result status = {0};
    bool is_shown = mysql_connection_query(
        survey->connection, &status, &survey->scratch, error,
        "SHOW GLOBAL STATUS WHERE Variable_name = 'Com_truncate'%s",
        server->is_mariadb
            ? ""
            : " OR Variable_name = 'Com_xa_commit' OR Variable_name LIKE 'Rpl_semi_sync_%_tx'");
    *model = (struct table_sample){.is_dated_by_begin = server->is_mariadb,
                                   .has_early_events =
                                       !is_shown || server->is_read_only || server->is_cluster_member};
    int64_t xa_commits = 0, truncates = survey->truncates;
    for (size_t row = 0; is_shown && row < status.row_count; row++) {
        const char *name = mysql_result_string(&status, row, 0);
        int64_t count = mysql_result_integer(&status, row, 1);
        if (g_ascii_strcasecmp(name, "Com_truncate") == 0)
            truncates = count;
        else
            model->has_early_events |= count > 0;
        if (g_ascii_strcasecmp(name, "Com_xa_commit") == 0)
            xa_commits = count;
    }
    model->follows_truncate = follows_truncate(survey, truncates);
    /* After an XA COMMIT, on a replica, and on a server that was one a moment ago. */
    model->may_follow_event =
        server->is_read_only || (survey->has_result && (xa_commits > survey->xa_commits ||
                                                        !mysql_server_is_same(server, &survey->server)));
    survey->xa_commits = xa_commits;
    survey->server = *server;
    return mysql_connection_is_open(survey->connection);
}

/* InnoDB's count of rows is an estimate, and already leaves out those of a DELETE that has not committed. */
static void confirm_emptied_tables(struct table_survey *survey)
{
    const struct table_listing *listing = &survey->listing;
    for (struct listed_table *table = listing->tables; table < listing->tables + listing->count; table++) {
        struct mysql_result first;
        struct error unreported;
        if (table->had_rows && table->sample.rows == 0 &&
            mysql_connection_query(survey->connection, &first, &survey->scratch, &unreported,
                                   "SELECT 1 FROM %n.%n LIMIT 1", table->database, table->table))
            table->sample.rows = (int64_t)first.row_count;
        table->had_rows = false;
    }
}

static bool is_innodb(const struct listed_table *table)
{
    return g_strcmp0(table->engine, "InnoDB") == 0;
}

/* A failure, as without the SELECT grant, only leaves the table without one. */
static void take_checksum(struct table_survey *survey, struct listed_table *table)
{
    struct mysql_result result;
    struct error unreported;
    int64_t asked_ms = clock_monotonic_ms();
    bool is_taken = mysql_connection_query(survey->connection, &result, &survey->scratch, &unreported,
                                           "CHECKSUM TABLE %n.%n", table->database, table->table) &&
                    result.row_count == 1 && mysql_result_text(&result, 0, 1).data;
    table->sample.checksum = is_taken ? (uint64_t)mysql_result_integer(&result, 0, 1) + 1 : 0;
    table->checksum_at_ms = table->sample.sampled_ms;
    if (mysql_connection_is_open(survey->connection) &&
        (!is_taken || clock_monotonic_ms() - asked_ms > SLOW_CHECKSUM_MS))
        table->no_checksum_until_ms = asked_ms + CHECKSUM_PAUSE_MS;
}

/* Only MySQL dates a change that was undone. Tables that have had a checksum go first. */
static void take_checksums(struct table_survey *survey)
{
    const struct table_listing *listing = &survey->listing;
    int64_t started_ms = clock_monotonic_ms();
    for (size_t i = 0; i < 2 * listing->count && !survey->server.is_mariadb; i++) {
        struct listed_table *table = &listing->tables[i % listing->count];
        if (table->sample.checksum != 0 || !table->is_small || !is_innodb(table) ||
            table->no_checksum_until_ms > started_ms || (i < listing->count && table->checksum_at_ms == 0))
            continue;
        take_checksum(survey, table);
        if (clock_monotonic_ms() - started_ms > CHECKSUM_BUDGET_MS ||
            !mysql_connection_is_open(survey->connection))
            return;
    }
}

static struct survey_result *make_result(const struct table_survey *survey, const struct table_sample *model)
{
    const struct table_listing *listing = &survey->listing;
    struct survey_result *result = g_new(struct survey_result, 1);
    *result = (struct survey_result){.clock_offset_ms = survey->clock_offset_ms,
                                     .taken_ms = clock_monotonic_ms(),
                                     .tables = g_array_new(false, false, sizeof(struct surveyed_table)),
                                     .gaps = g_array_new(false, false, sizeof(struct survey_gap))};
    for (unsigned i = 0; i < listing->gaps->len; i++)
        add_gap(result->gaps, &result->arena, g_array_index(listing->gaps, struct survey_gap, i));
    for (const struct listed_table *table = listing->tables; table < listing->tables + listing->count;
         table++) {
        if (is_innodb(table) || (!table->engine && table->is_skipped)) {
            struct surveyed_table entry = {arena_copy(&result->arena, text_from(table->name)).data,
                                           strlen(table->database), table->may_cascade, table->sample};
            entry.sample.is_dated_by_begin = model->is_dated_by_begin;
            entry.sample.has_early_events = model->has_early_events;
            entry.sample.may_follow_event = model->may_follow_event;
            entry.sample.follows_truncate = model->follows_truncate;
            g_array_append_val(result->tables, entry);
        } else if (table->engine) {
            add_gap(
                result->gaps, &result->arena,
                (struct survey_gap){table->name, "only InnoDB says reliably when a table changed", false});
        }
    }
    return result;
}

struct survey_result *table_survey_take(struct table_survey *survey, struct error *error)
{
    arena_free(&survey->scratch);
    bool needs_listing =
        !survey->listing.by_name || clock_monotonic_ms() - survey->listing.listed_ms >=
                                        survey->selection.settings->timeout_ms / LISTINGS_IN_TIMEOUT;
    if ((needs_listing && !list_tables(survey, error)) || !read_clock(survey, error))
        return NULL;
    int64_t started_ms = clock_monotonic_ms();
    struct table_sample model;
    if (!skip_closed_tables(survey, error) || !read_all_times(survey, error) ||
        !read_server(survey, &model, error))
        return NULL;
    if (model.follows_truncate)
        confirm_emptied_tables(survey);
    take_checksums(survey);
    survey->has_result = true;
    struct survey_result *result = make_result(survey, &model);
    result->cost_ms = result->taken_ms - started_ms;
    return result;
}
