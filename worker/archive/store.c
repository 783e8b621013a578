#include "worker/archive/store.h"

#include "common/clock.h"
#include "common/embed.h"
#include "common/redis/batch.h"
#include "worker/archive/idleness.h"
#include "worker/archive/table.h"
#include "worker/config/write_behind_settings.h"
#include "worker/rules/protected_keys.h"
#include "worker/session/key_scan.h"

EMBED_TEXT(take_lua, "worker/archive/take.lua");

enum { LARGEST_VALUE = 16 * 1024 * 1024, BATCH_BYTES = 1024 * 1024, ROW_OVERHEAD = 256 };
/* Redis keeps idle times by a coarse clock. */
enum { IDLE_CLOCK_SLACK_S = 2 };

struct store {
    struct session *session;
    struct archiving *archiving;
    struct redis_script script;
    struct protected_keys protected_keys;
    struct idleness idleness;
    struct text least_idle; /* in seconds */
    int64_t read_ms;        /* when the batch was read */
    int64_t largest_value;
    GArray *batch; /* of struct text: cold keys */
    struct redis_batch judgements, reads, removals;
};

struct archive_entry {
    struct text type, content;
    int64_t expires_at_ms;
};

/* False for a key that has been used, or has gone, since it was judged. */
static bool read_entry(const struct store *store, size_t index, struct archive_entry *entry)
{
    const redisReply *reply = redis_batch_reply(&store->reads, index);
    if (!redis_reply_is_array(reply, 3))
        return false;
    *entry = (struct archive_entry){redis_reply_text(reply->element[0]), redis_reply_text(reply->element[1]),
                                    reply->element[2]->integer};
    return (int64_t)entry->content.size <= store->largest_value;
}

static bool commit_entries(struct store *store, struct error *error)
{
    g_autoptr(GString) rows = g_string_new(NULL);
    struct archive_entry entry;
    for (size_t i = 0; i < store->batch->len; i++) {
        if (read_entry(store, i, &entry))
            sql_append(rows, "%s(%d,%b,%d,%b,%b,NULLIF(%d,0))", rows->len ? "," : "",
                       (int64_t)store->session->configuration->redis->database,
                       g_array_index(store->batch, struct text, i), (int64_t)ARCHIVE_FORMAT, entry.type,
                       entry.content, entry.expires_at_ms);
    }
    return rows->len == 0 ||
           mysql_connection_run(
               store->session->mysql, error,
               "REPLACE INTO cachewarden_archive (redis_database, redis_key, format_version, "
               "redis_type, content, expires_at_ms) VALUES %s",
               rows->str);
}

static void plan_removals(struct store *store)
{
    struct redis_batch *removals = &store->removals;
    struct archive_entry entry;
    redis_batch_reset(removals);
    struct text least_idle =
        redis_batch_number(removals, (clock_monotonic_ms() - store->read_ms) / 1000 - IDLE_CLOCK_SLACK_S);
    for (size_t i = 0; i < store->batch->len; i++) {
        if (!read_entry(store, i, &entry))
            continue;
        g_autofree char *digest = g_compute_checksum_for_data(
            G_CHECKSUM_SHA1, (const guchar *)entry.content.data, entry.content.size);
        redis_batch_add_script(removals, &store->script, g_array_index(store->batch, struct text, i),
                               REDIS_COMMAND(TEXT("remove"), idleness_measure(&store->idleness), least_idle,
                                             arena_copy(&removals->arena, text_from(digest)),
                                             redis_batch_number(removals, entry.expires_at_ms)));
    }
}

/* A row goes only when Redis has said that the key changed. With no answer, the row may be the only copy. */
static bool remove_unchanged(struct store *store, struct error *error)
{
    /* The lock holds on one node only, so in a MySQL cluster another archive may have taken a key that is
     * gone. */
    bool is_alone = !mysql_connection_server(store->session->mysql)->is_cluster_member;
    plan_removals(store);
    bool is_answered = redis_batch_run(&store->removals, store->session->redis, error);
    g_autoptr(GArray) outdated = g_array_new(false, false, sizeof(struct text));
    struct archive_entry entry;
    for (size_t i = 0, at = 0; i < store->batch->len; i++) {
        if (!read_entry(store, i, &entry))
            continue;
        const redisReply *reply = redis_batch_reply(&store->removals, at++);
        if (reply && reply->type == REDIS_REPLY_INTEGER) {
            store->archiving->archived++;
            store->archiving->bytes += (int64_t)entry.content.size;
        } else if (reply && reply->type != REDIS_REPLY_ERROR) {
            store->archiving->changed++;
            if (reply->type == REDIS_REPLY_NIL || is_alone)
                g_array_append_vals(outdated, &g_array_index(store->batch, struct text, i), 1);
        }
    }
    return archive_table_delete(store->session, outdated, error) && is_answered;
}

static bool move_batch(struct store *store, struct address node, struct error *error)
{
    if (!idleness_ask_replicas(&store->idleness, node, store->batch, error))
        return false;
    redis_batch_reset(&store->reads);
    for (size_t i = 0; i < store->batch->len; i++)
        redis_batch_add_script(
            &store->reads, &store->script, g_array_index(store->batch, struct text, i),
            REDIS_COMMAND(TEXT("read"), idleness_measure(&store->idleness), store->least_idle));
    bool is_read = redis_batch_run(&store->reads, store->session->redis, error);
    store->read_ms = clock_monotonic_ms();
    bool is_moved = is_read && idleness_check(&store->idleness, error) && commit_entries(store, error) &&
                    remove_unchanged(store, error);
    g_array_set_size(store->batch, 0);
    return is_moved;
}

static bool judge_keys(struct store *store, const struct text *keys, size_t count, struct error *error)
{
    redis_batch_reset(&store->judgements);
    for (size_t i = 0; i < count; i++) {
        if (protected_keys_role(&store->protected_keys, keys[i]) == KEY_OF_APPLICATION)
            redis_batch_add_script(
                &store->judgements, &store->script, keys[i],
                REDIS_COMMAND(TEXT("judge"), idleness_measure(&store->idleness), store->least_idle));
    }
    return redis_batch_run(&store->judgements, store->session->redis, error);
}

static bool visit_keys(struct key_scan *scan, const struct text *keys, size_t count, struct error *error)
{
    struct store *store = scan->context;
    struct archiving *archiving = store->archiving;
    archiving->scanned += (int64_t)count;
    progress_add(store->session->progress, (int64_t)count);
    if (!judge_keys(store, keys, count, error))
        return false;
    int64_t batch_bytes = 0;
    for (size_t i = 0; i < redis_batch_size(&store->judgements); i++) {
        struct text key = g_array_index(store->judgements.calls, struct redis_call, i).key;
        int64_t bytes = redis_batch_integer(&store->judgements, i, -1);
        archiving->unjudged += text_is(redis_reply_text(redis_batch_reply(&store->judgements, i)), "shared");
        if (bytes < 0)
            continue;
        if (bytes > store->largest_value || key.size > ARCHIVE_LONGEST_KEY) {
            archiving->too_big++;
        } else if (archiving->dry_run) {
            g_array_append_val(store->batch, key);
            if (!idleness_ask_replicas(&store->idleness, scan->node, store->batch, error))
                return false;
            archiving->archived += store->batch->len;
            archiving->bytes += store->batch->len * bytes;
            g_array_set_size(store->batch, 0);
        } else {
            batch_bytes += bytes + ROW_OVERHEAD;
            if (batch_bytes > MIN(BATCH_BYTES, store->largest_value)) {
                if (!move_batch(store, scan->node, error))
                    return false;
                batch_bytes = bytes + ROW_OVERHEAD;
            }
            g_array_append_val(store->batch, key);
        }
    }
    return move_batch(store, scan->node, error);
}

bool archive_store(struct session *session, struct archiving *archiving, struct error *error)
{
    struct store store = {.session = session,
                          .archiving = archiving,
                          .largest_value = LARGEST_VALUE,
                          .idleness = {.session = session,
                                       .least_ms = archiving->least_idle_ms,
                                       .dry_run = archiving->dry_run,
                                       .asks_replicas = !archiving->ignores_replicas}};
    if (!idleness_check(&store.idleness, error))
        return false;
    if (!archiving->dry_run) {
        if (!archive_table_open(session, true, error))
            return false;
        /* Bytes are sent as hex, and MEMORY USAGE is an estimate. */
        store.largest_value =
            MIN(LARGEST_VALUE, (int64_t)mysql_connection_server(session->mysql)->largest_request / 3);
    }
    struct arena arena = {0};
    store.protected_keys = protected_keys_of(session->configuration, &arena);
    store.least_idle =
        text_from(arena_format(&arena, "%" G_GINT64_FORMAT, (archiving->least_idle_ms + 999) / 1000));
    store.batch = g_array_new(false, false, sizeof(struct text));
    redis_script_init(&store.script, take_lua);
    struct key_scan scan = {
        .prefix = archiving->prefix, .pacer = &archiving->pacer, .visit = visit_keys, .context = &store};
    bool is_done = key_scan_run_everywhere(&scan, session, error);
    arena_free(&arena);
    g_array_unref(store.batch);
    redis_batch_free(&store.judgements);
    redis_batch_free(&store.reads);
    redis_batch_free(&store.removals);
    return is_done;
}
