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
    int64_t largest_value;
    GArray *batch; /* of struct text: cold keys */
    struct redis_batch judgements, reads, removals;
};

struct archive_entry {
    struct text key, type, content;
    int64_t expires_at_ms;
};

/* Leaves out a key that has been used, or has gone, since it was judged. */
static bool read_entries(struct store *store, GArray *entries, struct error *error)
{
    redis_batch_reset(&store->reads);
    for (size_t i = 0; i < store->batch->len; i++)
        redis_batch_add_script(
            &store->reads, &store->script, g_array_index(store->batch, struct text, i),
            REDIS_COMMAND(TEXT("read"), idleness_measure(&store->idleness), store->least_idle));
    if (!redis_batch_run(&store->reads, store->session->redis, error))
        return false;
    for (size_t i = 0; i < store->batch->len; i++) {
        const redisReply *reply = redis_batch_reply(&store->reads, i);
        if (!redis_reply_is_array(reply, 3))
            continue;
        struct archive_entry entry = {g_array_index(store->batch, struct text, i),
                                      redis_reply_text(reply->element[0]),
                                      redis_reply_text(reply->element[1]), reply->element[2]->integer};
        if ((int64_t)entry.content.size <= store->largest_value)
            g_array_append_val(entries, entry);
    }
    return true;
}

static bool commit_entries(struct store *store, const struct archive_entry *entries, size_t count,
                           struct error *error)
{
    g_autoptr(GString) rows = g_string_new(NULL);
    for (size_t i = 0; i < count; i++)
        sql_append(rows, "%s(%d,%b,%d,%b,%b,NULLIF(%d,0))", i ? "," : "",
                   (int64_t)store->session->configuration->redis->database, entries[i].key,
                   (int64_t)ARCHIVE_FORMAT, entries[i].type, entries[i].content, entries[i].expires_at_ms);
    return rows->len == 0 ||
           mysql_connection_run(
               store->session->mysql, error,
               "REPLACE INTO cachewarden_archive (redis_database, redis_key, format_version, "
               "redis_type, content, expires_at_ms) VALUES %s",
               rows->str);
}

/* A row goes only when Redis has said that the key changed. With no answer, the row may be the only copy. */
static bool remove_unchanged(struct store *store, const struct archive_entry *entries, size_t count,
                             int64_t read_ms, struct error *error)
{
    /* The lock holds on one node only, so in a MySQL cluster another archive may have taken a key that is
     * gone. */
    bool is_alone = !mysql_connection_server(store->session->mysql)->is_cluster_member;
    struct redis_batch *removals = &store->removals;
    redis_batch_reset(removals);
    struct text least_idle =
        redis_batch_number(removals, (clock_monotonic_ms() - read_ms) / 1000 - IDLE_CLOCK_SLACK_S);
    for (size_t i = 0; i < count; i++) {
        g_autofree char *digest = g_compute_checksum_for_data(
            G_CHECKSUM_SHA1, (const guchar *)entries[i].content.data, entries[i].content.size);
        redis_batch_add_script(removals, &store->script, entries[i].key,
                               REDIS_COMMAND(TEXT("remove"), idleness_measure(&store->idleness), least_idle,
                                             arena_copy(&removals->arena, text_from(digest)),
                                             redis_batch_number(removals, entries[i].expires_at_ms)));
    }
    bool is_answered = redis_batch_run(removals, store->session->redis, error);
    g_autoptr(GArray) outdated = g_array_new(false, false, sizeof(struct text));
    for (size_t i = 0; i < count; i++) {
        const redisReply *reply = redis_batch_reply(removals, i);
        if (reply && reply->type == REDIS_REPLY_INTEGER) {
            store->archiving->archived++;
            store->archiving->bytes += (int64_t)entries[i].content.size;
        } else if (reply && reply->type != REDIS_REPLY_ERROR) {
            store->archiving->changed++;
            if (reply->type == REDIS_REPLY_NIL || is_alone)
                g_array_append_vals(outdated, &entries[i].key, 1);
        }
    }
    return archive_table_delete(store->session, outdated, error) && is_answered;
}

static bool move_batch(struct store *store, struct address node, struct error *error)
{
    g_autoptr(GArray) read = g_array_new(false, false, sizeof(struct archive_entry));
    if (!idleness_ask_replicas(&store->idleness, node, store->batch, error) ||
        !read_entries(store, read, error))
        return false;
    int64_t read_ms = clock_monotonic_ms();
    const struct archive_entry *entries = (const struct archive_entry *)read->data;
    g_array_set_size(store->batch, 0);
    return idleness_check(&store->idleness, error) && commit_entries(store, entries, read->len, error) &&
           remove_unchanged(store, entries, read->len, read_ms, error);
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
    AUTO_ARENA(arena);
    store.protected_keys = protected_keys_of(session->configuration, &arena);
    store.least_idle =
        text_from(arena_format(&arena, "%" G_GINT64_FORMAT, (archiving->least_idle_ms + 999) / 1000));
    store.batch = g_array_new(false, false, sizeof(struct text));
    redis_script_init(&store.script, take_lua);
    struct key_scan scan = {
        .prefix = archiving->prefix, .pacer = &archiving->pacer, .visit = visit_keys, .context = &store};
    bool is_done = key_scan_run_everywhere(&scan, session, error);
    g_array_unref(store.batch);
    redis_batch_free(&store.judgements);
    redis_batch_free(&store.reads);
    redis_batch_free(&store.removals);
    return is_done;
}
