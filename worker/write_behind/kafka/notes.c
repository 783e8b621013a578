#include "worker/write_behind/kafka/notes.h"

#include <inttypes.h>

#include "common/hash_table.h"
#include "worker/database/worker_tables.h"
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
    AUTO_ARENA(arena);
    struct mysql_result rows = {0};
    bool is_read = open_connection(notes, error) &&
                   mysql_connection_query(notes->connection, &rows, &arena, error,
                                          "SELECT source, message_time_ms, trailing_offsets, fingerprint "
                                          "FROM cachewarden_checkpoints WHERE source IN (%s)",
                                          list->str);
    for (size_t row = 0; is_read && row < rows.row_count; row++)
        position_table_set(
            found, mysql_result_string(&rows, row, 0) + strlen(notes->prefix),
            (struct log_position){mysql_result_integer(&rows, row, 1),
                                  (uint32_t)mysql_result_integer(&rows, row, 2),
                                  g_ascii_strtoull(mysql_result_string(&rows, row, 3), NULL, 10)});
    return finish(notes, is_read);
}

static bool write_notes(void *context, GHashTable *positions, struct error *error)
{
    const struct notes *notes = context;
    if (notes->is_dry_run)
        return true;
    g_autoptr(GString) rows = g_string_new(NULL);
    FOR_EACH_PAIR (name, value, positions) {
        const struct log_position *position = value;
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
    AUTO_ARENA(arena);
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
    return finish(notes, is_read);
}

struct position_store notes_store(struct notes *notes)
{
    return (struct position_store){read_notes, write_notes, find_progress, notes};
}

/* Sets `source` to a row's name, for g_free, or to NULL if there is none. */
static bool find_row(const struct notes *notes, const char *condition, char **source, struct error *error)
{
    AUTO_ARENA(arena);
    struct mysql_result rows = {0};
    bool is_read =
        open_connection(notes, error) &&
        mysql_connection_query(notes->connection, &rows, &arena, error,
                               "SELECT source FROM cachewarden_checkpoints WHERE %s LIMIT 1", condition);
    *source = is_read && rows.row_count > 0 ? g_strdup(mysql_result_string(&rows, 0, 0)) : NULL;
    return finish(notes, is_read);
}

static bool read_members(void *context, const char *kafka_cluster_id, struct member *members, size_t count,
                         struct error *error)
{
    (void)kafka_cluster_id;
    g_autoptr(GPtrArray) names = g_ptr_array_new();
    bool has_old_member = false;
    for (size_t i = 0; i < count; i++) {
        g_ptr_array_add(names, members[i].name);
        has_old_member |= !*members[i].name;
    }
    g_autoptr(GHashTable) found = position_table_new();
    g_autofree char *checkpoint = NULL; /* release 0.1 has one for each of its partitions */
    if (!read_notes(context, names, found, error) ||
        (has_old_member && !find_row(context, "source LIKE 'kafka:%'", &checkpoint, error)))
        return false;
    for (struct member *member = members; member < members + count; member++) {
        const struct log_position *note = g_hash_table_lookup(found, member->name);
        member->has_note = *member->name ? note != NULL : checkpoint != NULL;
        member->note.written_ms = note ? note->offset : 0;
    }
    return true;
}

/* The account may not delete these rows, so a new member takes over an old one. */
static void take_old_row(const struct notes *notes, const struct member *self)
{
    struct error error;
    g_autofree char *is_old =
        g_strdup_printf("source LIKE '" NOTES_OF_MEMBERS "%%' AND message_time_ms < %" PRId64,
                        self->note.written_ms - MEMBER_NOTE_KEPT_MS);
    g_autofree char *old = NULL;
    if (!find_row(notes, is_old, &old, &error) || !old)
        return;
    finish(notes,
           open_connection(notes, &error) &&
               mysql_connection_run(
                   notes->connection, &error,
                   "UPDATE cachewarden_checkpoints SET source = CONCAT(%t, %t) WHERE source = %b AND %s",
                   notes->prefix, self->name, text_from(old), is_old));
}

static bool write_member(void *context, const struct member *self, bool is_new, struct error *error)
{
    if (is_new)
        take_old_row(context, self);
    g_autoptr(GHashTable) note = position_table_new();
    position_table_set(note, self->name, (struct log_position){.offset = self->note.written_ms});
    return write_notes(context, note, error);
}

struct member_store notes_member_store(struct notes *notes)
{
    return (struct member_store){"MySQL database", read_members, write_member, notes};
}

char *notes_name_first_message(const char *topic, int32_t partition, uint32_t epoch)
{
    return g_strdup_printf("%s:%d:%" PRIu32, topic, partition, epoch);
}
