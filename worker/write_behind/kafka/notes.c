#include "worker/write_behind/kafka/notes.h"

#include <inttypes.h>

#include "worker/write_behind/apply/worker_tables.h"
#include "worker/write_behind/checkpoints.h"

static bool open_connection(const struct notes *notes, struct error *error)
{
    mysql_connection_set_role(notes->connection, notes->is_dry_run ? MYSQL_ROLE_ANY : MYSQL_ROLE_PRIMARY);
    return mysql_connection_open(notes->connection, error) &&
           (notes->is_dry_run || worker_tables_ensure(notes->connection, error));
}

/* A dry run creates no tables, and finds nothing in those that are missing. */
static bool finish(const struct notes *notes, bool has_worked)
{
    has_worked |= notes->is_dry_run && mysql_connection_failure(notes->connection) == MYSQL_FAILURE_MISSING;
    mysql_connection_close(notes->connection);
    return has_worked;
}

static void append_name(GString *sql, const struct notes *notes, const char *name)
{
    g_autofree char *source = g_strconcat(notes->prefix, name, NULL);
    sql_append_bytes(sql, text_from(source));
}

static bool read_notes(void *context, const GPtrArray *names, GHashTable *found, struct error *error)
{
    const struct notes *notes = context;
    g_autoptr(GString) list = g_string_new(NULL);
    for (unsigned i = 0; i < names->len; i++) {
        g_string_append(list, i ? "," : "");
        append_name(list, notes, names->pdata[i]);
    }
    struct arena arena = {0};
    struct mysql_result rows = {0};
    bool is_read = open_connection(notes, error) &&
                   mysql_connection_query(notes->connection, &rows, &arena, error,
                                          "SELECT source, message_time_ms, trailing_offsets, fingerprint "
                                          "FROM cachewarden_checkpoints WHERE source IN (%s)",
                                          list->str);
    for (size_t row = 0; is_read && row < rows.row_count; row++)
        position_table_set(
            found, mysql_result_string(&rows, row, 0) + strlen(notes->prefix),
            (struct kafka_position){mysql_result_integer(&rows, row, 1),
                                    (uint32_t)mysql_result_integer(&rows, row, 2),
                                    g_ascii_strtoull(mysql_result_string(&rows, row, 3), NULL, 10)});
    arena_free(&arena);
    return finish(notes, is_read);
}

static bool write_notes(void *context, GHashTable *positions, struct error *error)
{
    const struct notes *notes = context;
    if (notes->is_dry_run)
        return true;
    g_autoptr(GString) rows = g_string_new(NULL);
    GHashTableIter iterator;
    void *name;
    struct kafka_position *position;
    for (g_hash_table_iter_init(&iterator, positions);
         g_hash_table_iter_next(&iterator, &name, (void **)&position);) {
        g_string_append(rows, rows->len ? ",(" : "(");
        append_name(rows, notes, name);
        g_string_append_printf(rows, ",%" PRId64 ",%" PRIu32 ",%" PRIu64 ")", position->offset,
                               position->trailing, position->fingerprint);
    }
    return finish(notes,
                  open_connection(notes, error) &&
                      mysql_connection_run(notes->connection, error,
                                           "INSERT INTO cachewarden_checkpoints (source, message_time_ms, "
                                           "trailing_offsets, fingerprint) VALUES %s ON DUPLICATE KEY UPDATE "
                                           "message_time_ms = VALUES(message_time_ms), trailing_offsets = "
                                           "VALUES(trailing_offsets), fingerprint = VALUES(fingerprint)",
                                           rows->str));
}

/* A checkpoint that only an operator has set has no time, and doesn't show that a worker has run. */
static bool find_progress(void *context, struct kafka_offsets *all, size_t count, struct error *error)
{
    const struct notes *notes = context;
    struct arena arena = {0};
    struct checkpoint *checkpoints = ARENA_NEW(&arena, struct checkpoint, count);
    for (size_t i = 0; i < count; i++) {
        g_autofree char *source = source_name_of_partition(all[i].topic, all[i].partition);
        checkpoints[i] = (struct checkpoint){.source = arena_copy(&arena, text_from(source)).data};
    }
    bool is_read =
        open_connection(notes, error) && checkpoints_read(notes->connection, checkpoints, count, error);
    for (size_t i = 0; is_read && i < count; i++) {
        const struct position *at = &checkpoints[i].position;
        if (at->timestamp_ms > 0 || at->fingerprint != 0)
            all[i].committed = (int64_t)at->major;
    }
    arena_free(&arena);
    return finish(notes, is_read);
}

struct position_store notes_store(struct notes *notes)
{
    return (struct position_store){read_notes, write_notes, find_progress, notes};
}

char *notes_name_first_message(const char *topic, int32_t partition, uint32_t epoch)
{
    return g_strdup_printf("%s:%d:%" PRIu32, topic, partition, epoch);
}
