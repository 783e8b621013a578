#include "worker/write_behind/service/stream_backlog.h"

#include "common/clock.h"
#include "worker/config/write_behind_settings.h"
#include "worker/write_behind/checkpoints.h"
#include "worker/write_behind/wal/source_name.h"

enum { POLL_MS = 100, SPARE_MS = 5000 };

/* Leaves `last` unknown if the stream is empty. */
static bool read_last_id(struct session *session, const char *stream, struct position *last,
                         struct error *error)
{
    struct text key = text_from(stream);
    g_autoptr(redisReply) reply = redis_client_call(
        session->redis, key,
        REDIS_COMMAND(TEXT("XREVRANGE"), key, TEXT("+"), TEXT("-"), TEXT("COUNT"), TEXT("1")), error);
    if (!reply)
        return false;
    return !redis_reply_is_array(reply, 1) ||
           (redis_reply_is_array(reply->element[0], 1) &&
            position_parse(SOURCE_STREAM, redis_reply_text(reply->element[0]->element[0]).data, last)) ||
           error_set(error, "Redis gave a malformed reply to XREVRANGE");
}

static bool read_checkpoint(struct session *session, const char *stream, struct position *applied,
                            struct error *error)
{
    g_autofree char *source = source_name_of_stream(stream);
    AUTO_ARENA(arena);
    struct checkpoint_row *rows = NULL;
    size_t count = 0;
    bool is_read = session_open_mysql(session, error) &&
                   (checkpoints_list(session->mysql, &rows, &count, &arena, error) ||
                    mysql_connection_failure(session->mysql) == MYSQL_FAILURE_MISSING);
    for (size_t i = 0; i < count; i++) {
        if (strcmp(rows[i].checkpoint.source, source) == 0)
            *applied = rows[i].checkpoint.position;
    }
    return is_read;
}

static bool await_stream(struct session *session, const char *stream, const struct position *last,
                         int64_t deadline_ms, struct error *error)
{
    for (struct position applied = {0}; last->known;) {
        if (!read_checkpoint(session, stream, &applied, error))
            return false;
        if (applied.known && position_compare_numbers(&applied, last) >= 0)
            break;
        if (clock_monotonic_ms() >= deadline_ms)
            return error_set(error,
                             "nothing was repaired, because MySQL lacks writes of the stream %s: a key that "
                             "differs may be the newer",
                             stream);
        if (!session_sleep(session, POLL_MS))
            return error_set(error, "interrupted");
    }
    return true;
}

bool backlog_await(struct session *session, struct error *error)
{
    const struct write_behind_settings *settings = write_behind_settings_of(session->configuration);
    if (!settings)
        return true;
    const struct string_list *streams = &settings->streams;
    g_autofree struct position *lasts = g_new0(struct position, streams->count);
    bool is_sound = true;
    for (size_t i = 0; is_sound && i < streams->count; i++)
        is_sound = read_last_id(session, streams->items[i], &lasts[i], error);
    int64_t deadline_ms = clock_monotonic_ms() + 2 * settings->flush_interval_ms + SPARE_MS;
    for (size_t i = 0; is_sound && i < streams->count; i++)
        is_sound = await_stream(session, streams->items[i], &lasts[i], deadline_ms, error);
    return is_sound;
}
