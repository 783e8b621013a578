/* Also takes the place of the product's connection, checkpoints, applier and notes. */
#include "tests/simulation/writes/database.h"

#include "tests/simulation/writes/model_tables.h"
#include "worker/database/worker_tables.h"
#include "worker/write_behind/checkpoints.h"
#include "worker/write_behind/history/rows.h"
#include "worker/write_behind/kafka/notes.h"

enum { MOST_NOTES = 64, SILENCE_MS = 2000, ERROR_DEADLOCK = 1213 };

struct mysql_connection {
    bool is_open, is_interrupted;
    enum mysql_failure failure;
    int failovers; /* as of when it opened */
    int64_t active_ms;
    const struct write_record *writes; /* of the open transaction */
    size_t write_count;
};

struct notes_table {
    struct note {
        const char *name;
        struct log_position position;
    } all[MOST_NOTES];
    size_t count;
};

struct stored_source stored_sources[SOURCES];
static struct stored_source snapshots[SOURCES];
static struct notes_table notes_table, notes_snapshot;
static struct mysql_connection *lock_holders[SOURCES];
static int failovers;
static bool are_replies_lost;

void database_lose_replies(bool are_lost)
{
    are_replies_lost = are_lost;
}

void database_begin(void)
{
    notes_table.count = notes_snapshot.count = 0;
    model_tables_begin();
    for (size_t i = 0; i < SOURCES; i++) {
        stored_source_init(&stored_sources[i]);
        stored_source_init(&snapshots[i]);
    }
}

void database_end(void)
{
    for (size_t i = 0; i < SOURCES; i++) {
        stored_source_clear(&stored_sources[i]);
        stored_source_clear(&snapshots[i]);
    }
}

void database_take_snapshot(void)
{
    trace("MySQL's replica catches up");
    notes_snapshot = notes_table;
    model_tables_take_snapshot();
    for (size_t i = 0; i < SOURCES; i++)
        stored_source_copy(&snapshots[i], &stored_sources[i]);
}

void database_fail_over(void)
{
    trace("MySQL fails over");
    failovers++;
    notes_table = notes_snapshot;
    model_tables_fail_over();
    for (size_t i = 0; i < SOURCES; i++) {
        stored_source_copy(&stored_sources[i], &snapshots[i]);
        lock_holders[i] = NULL;
    }
}

size_t source_index(const char *source)
{
    return g_str_has_suffix(source, ":1");
}

static void end_transaction(struct mysql_connection *connection)
{
    connection->write_count = 0;
    for (size_t i = 0; i < SOURCES; i++)
        lock_holders[i] = lock_holders[i] == connection ? NULL : lock_holders[i];
}

void mysql_connection_close(struct mysql_connection *connection)
{
    end_transaction(connection);
    connection->is_open = false;
}

static bool lose_connection(struct mysql_connection *connection, struct error *error)
{
    mysql_connection_close(connection);
    connection->failure = MYSQL_FAILURE_CONNECTION;
    return error_set(error, "the connection is lost");
}

/* The request's way to the server. */
static bool send_request(struct mysql_connection *connection, struct error *error)
{
    fiber_wait(NULL, chance(2) ? pick(300) : pick(3));
    connection->active_ms = time_now_ms;
    return (connection->is_open && !connection->is_interrupted && connection->failovers == failovers &&
            can_reach(SERVER_MYSQL)) ||
           lose_connection(connection, error);
}

struct mysql_connection *mysql_connection_new(const struct mysql_settings *settings)
{
    (void)settings;
    return g_new0(struct mysql_connection, 1);
}

void mysql_connection_free(struct mysql_connection *connection)
{
    end_transaction(connection);
    g_free(connection);
}

void mysql_connection_set_role(struct mysql_connection *connection, enum mysql_role role)
{
    (void)connection, (void)role;
}

bool mysql_connection_open(struct mysql_connection *connection, struct error *error)
{
    connection->is_open = true;
    connection->failovers = failovers;
    return send_request(connection, error);
}

bool mysql_connection_is_open(const struct mysql_connection *connection)
{
    return connection->is_open;
}

void mysql_connection_interrupt(struct mysql_connection *connection)
{
    connection->is_interrupted = true;
}

enum mysql_failure mysql_connection_failure(const struct mysql_connection *connection)
{
    return connection->failure;
}

unsigned mysql_connection_error_code(const struct mysql_connection *connection)
{
    (void)connection;
    return ERROR_DEADLOCK;
}

/* What is sent this way sets up the session, or rolls back. */
bool mysql_connection_run(struct mysql_connection *connection, struct error *error, const char *format, ...)
{
    (void)error, (void)format;
    end_transaction(connection);
    return true;
}

bool worker_tables_ensure(struct mysql_connection *connection, struct error *error)
{
    (void)connection, (void)error;
    return true;
}

static void load(struct checkpoint *checkpoints, size_t count)
{
    for (struct checkpoint *checkpoint = checkpoints; checkpoint < checkpoints + count; checkpoint++) {
        const struct stored_source *stored = &stored_sources[source_index(checkpoint->source)];
        checkpoint->position = stored->checkpoint;
        stored_source_load(stored, checkpoint->history);
    }
}

bool checkpoints_read(struct mysql_connection *connection, struct checkpoint *checkpoints, size_t count,
                      struct error *error)
{
    if (!send_request(connection, error))
        return false;
    load(checkpoints, count);
    fiber_wait(NULL, pick(3));
    return true;
}

bool checkpoints_begin(struct mysql_connection *connection, struct checkpoint *checkpoints, size_t count,
                       struct error *error)
{
    if (!send_request(connection, error))
        return false;
    for (size_t i = 0; i < count; i++) {
        struct mysql_connection **holder = &lock_holders[source_index(checkpoints[i].source)];
        if (*holder && time_now_ms - (*holder)->active_ms > SILENCE_MS) {
            (*holder)->failovers = -1; /* the server ends its session */
            end_transaction(*holder);
        }
        connection->failure = MYSQL_FAILURE_CONFLICT;
        if (*holder)
            return error_set(error, "the checkpoint is locked");
        *holder = connection;
    }
    load(checkpoints, count);
    return true;
}

bool history_rows_fetch_lists(struct mysql_connection *connection, const char *source, uint64_t low,
                              uint64_t high, struct history *history, struct error *error)
{
    stored_source_fetch_lists(&stored_sources[source_index(source)], low, high, history);
    return send_request(connection, error);
}

struct apply_result applier_apply(struct applier *applier, struct mysql_connection *connection,
                                  const struct write_record *records, size_t count, int64_t now_ms,
                                  struct error *error)
{
    (void)applier, (void)now_ms;
    connection->writes = records;
    connection->write_count = count;
    return (struct apply_result){.status = send_request(connection, error) ? APPLY_DONE : APPLY_RETRY};
}

static void change_rows(const struct mysql_connection *connection)
{
    int numbers[MOST_MESSAGES];
    size_t count = 0;
    for (size_t i = 0; i < connection->write_count; i++) {
        if (!connection->writes[i].refusal)
            numbers[count++] = write_record_number(&connection->writes[i]);
    }
    if (count == 0)
        return;
    model_tables_apply(numbers, count);
    count = 0;
    for (int number = 0; number < MOST_MESSAGES; number++) {
        if (stored_sources[0].outcomes[number].rows + stored_sources[1].outcomes[number].rows > 0)
            numbers[count++] = number;
    }
    model_tables_check(numbers, count);
}

bool checkpoints_commit(struct mysql_connection *connection, const struct checkpoint *checkpoints,
                        size_t count, struct error *error)
{
    if (!send_request(connection, error))
        return false;
    for (size_t i = 0; i < connection->write_count; i++) {
        const struct write_record *write = &connection->writes[i];
        trace("message %d becomes %s", write_record_number(write),
              write->refusal   ? write->refusal
              : write->is_late ? "a late row"
                               : "a row");
        const char *fault = stored_source_apply(&stored_sources[source_index(write->source)], write);
        if (fault)
            report_broken_promise("message %d %s", write_record_number(write), fault);
    }
    change_rows(connection);
    for (const struct checkpoint *checkpoint = checkpoints; checkpoint < checkpoints + count; checkpoint++) {
        if (!checkpoint->position.known)
            continue;
        trace("the checkpoint of %s is " POSITION_FORMAT, checkpoint->source,
              POSITION_PARTS(checkpoint->position));
        stored_source_store(&stored_sources[source_index(checkpoint->source)], checkpoint->history,
                            &checkpoint->position);
    }
    end_transaction(connection);
    fiber_wait(NULL, pick(3));
    return !are_replies_lost || chance(90) || lose_connection(connection, error);
}

struct applier *applier_new(const struct apply_settings *settings, const struct mysql_settings *mysql)
{
    (void)settings, (void)mysql;
    return NULL;
}

void applier_free(struct applier *applier)
{
    (void)applier;
}

void applier_committed(struct applier *applier)
{
    (void)applier;
}

bool applier_prune_ids(struct applier *applier, struct mysql_connection *connection, int64_t now_ms,
                       int64_t unread_ms, struct error *error)
{
    (void)applier, (void)connection, (void)now_ms, (void)unread_ms, (void)error;
    return true;
}

bool dead_letters_count(struct mysql_connection *connection, int64_t *count, struct error *error)
{
    (void)connection, (void)error;
    *count = 0;
    return true;
}

static bool read_notes(void *context, const GPtrArray *names, GHashTable *found, struct error *error)
{
    for (const struct note *note = notes_table.all; note < notes_table.all + notes_table.count; note++) {
        if (g_ptr_array_find_with_equal_func((GPtrArray *)names, note->name, g_str_equal, NULL))
            position_table_set(found, note->name, note->position);
    }
    return mysql_connection_open(((struct notes *)context)->connection, error);
}

/* A later note of the same name hides the earlier. */
static bool write_notes(void *context, GHashTable *positions, struct error *error)
{
    if (!mysql_connection_open(((struct notes *)context)->connection, error))
        return false;
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, positions);
    for (void *name, *position;
         notes_table.count < MOST_NOTES && g_hash_table_iter_next(&iterator, &name, &position);) {
        trace("notes %s: %s", (char *)name, log_position_format(*(struct log_position *)position).text);
        notes_table.all[notes_table.count++] = (struct note){
            arena_copy(&schedule_arena, text_from(name)).data, *(struct log_position *)position};
    }
    return true;
}

struct position_store notes_store(struct notes *notes)
{
    return (struct position_store){read_notes, write_notes, NULL, notes};
}
