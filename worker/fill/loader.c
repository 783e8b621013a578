#include "worker/fill/loader.h"

#include "common/redis/batch.h"
#include "common/redis/lease.h"

const char *const load_result_names[] = {"filled", "present", "revoked", "no_row", "foreign", "failed"};

struct load_batch {
    struct loader *loader;
    struct rule_query *query;
    struct text token;
    struct redis_batch redis_batch;
    size_t settled;
    struct {
        bool is_missing;
        enum value_format format; /* of the value that it has */
    } keys[QUERY_MOST_ENTRIES];
};

static void settle(struct load_batch *batch, size_t index, enum load_result result)
{
    batch->query->entries[index].is_wanted = false;
    batch->loader->counts[result]++;
    batch->settled++;
}

/* While a slot migrates, a key and its lease table can't be used together. That spoils no other key. */
static bool settle_failure(struct load_batch *batch, size_t index, const redisReply *reply,
                           struct error *error)
{
    if (reply && text_starts_with(redis_reply_text(reply), TEXT("TRYAGAIN"))) {
        settle(batch, index, LOAD_FAILED);
        return true;
    }
    if (reply)
        error_write(error, "Redis: %.*s", TEXT_FORMAT(redis_reply_text(reply)));
    return false;
}

static void add_call(struct load_batch *batch, const struct redis_script *script, size_t index,
                     struct redis_command arguments)
{
    struct text key = batch->query->entries[index].key;
    struct text table = lease_table_of(key, batch->loader->has_table_per_slot, &batch->redis_batch.arena);
    redis_batch_add_script_beside(&batch->redis_batch, script, key, table, arguments);
}

static bool reply_says(const redisReply *reply, const char *words)
{
    return reply && reply->type == REDIS_REPLY_ERROR && strstr(reply->str, words);
}

static bool ask_for_leases(struct load_batch *batch, struct error *error)
{
    struct loader *loader = batch->loader;
    struct redis_batch *redis_batch = &batch->redis_batch;
    redis_batch_reset(redis_batch);
    const struct text words[] = {batch->token, redis_batch_number(redis_batch, loader->lease_ms),
                                 TEXT("refresh")};
    for (size_t i = 0; i < batch->query->count; i++)
        add_call(batch, &lease_scripts()->get, i, (struct redis_command){words, 2 + loader->overwrites});
    bool is_sent = redis_batch_send(redis_batch, batch->query->session->redis, error);
    for (size_t i = 0; i < batch->query->count && !loader->has_table_per_slot; i++) {
        if (reply_says(redis_batch_reply(redis_batch, i), "same slot")) {
            loader->has_table_per_slot = true;
            return ask_for_leases(batch, error);
        }
    }
    return is_sent;
}

/* Leaves wanted only the entries whose lease it holds. */
static bool take_leases(struct load_batch *batch, struct error *error)
{
    bool is_sound = ask_for_leases(batch, error);
    for (size_t i = 0; i < batch->query->count; i++) {
        const redisReply *reply = redis_batch_reply(&batch->redis_batch, i);
        enum lease_state state = lease_state_of(reply);
        batch->query->entries[i].is_wanted = state == LEASE_LOAD;
        if (state == LEASE_LOAD) {
            batch->keys[i].is_missing = reply->elements < 2;
            batch->keys[i].format =
                reply->elements < 2 ? FORMAT_TEXT : format_of(redis_reply_text(reply->element[1]));
        } else if (state != LEASE_FAILED) {
            settle(batch, i, LOAD_PRESENT);
        } else if (reply_says(reply, "WRONGTYPE")) {
            settle(batch, i, LOAD_FOREIGN);
        } else {
            is_sound &= settle_failure(batch, i, reply, error);
        }
    }
    return is_sound;
}

static bool is_foreign(const struct load_batch *batch, size_t index)
{
    return format_is_foreign(batch->keys[index].format,
                             batch->query->formats_given | batch->loader->guard->formats_given, true);
}

static void plan_fill(struct load_batch *batch, size_t index)
{
    const struct refresh_rule *rule = batch->query->rule;
    struct redis_batch *redis_batch = &batch->redis_batch;
    struct text value = batch->query->entries[index].value;
    struct text ttl = rule->ttl_ms > 0 ? redis_batch_number(redis_batch, rule->ttl_ms) : TEXT("forever");
    if (!value.data || is_foreign(batch, index))
        add_call(batch, &lease_scripts()->release, index, REDIS_COMMAND(batch->token));
    else if (batch->keys[index].is_missing)
        add_call(batch, &lease_scripts()->fill, index,
                 REDIS_COMMAND(batch->token, value, redis_batch_number(redis_batch, batch->loader->lease_ms),
                               TEXT("provisional")));
    else if (rule->stale_for_ms > 0)
        add_call(batch, &lease_scripts()->fill, index,
                 REDIS_COMMAND(batch->token, value, ttl, TEXT("stale"),
                               redis_batch_number(redis_batch, rule->stale_for_ms)));
    else
        add_call(batch, &lease_scripts()->fill, index, REDIS_COMMAND(batch->token, value, ttl));
}

/* Leaves wanted only the entries that got a provisional value. */
static bool fill(struct load_batch *batch, struct error *error)
{
    const struct rule_query *query = batch->query;
    redis_batch_reset(&batch->redis_batch);
    for (size_t i = 0; i < query->count; i++) {
        if (query->entries[i].is_wanted)
            plan_fill(batch, i);
    }
    bool is_sound = redis_batch_send(&batch->redis_batch, query->session->redis, error);
    for (size_t i = 0, at = 0; i < query->count; i++) {
        if (!query->entries[i].is_wanted)
            continue;
        const redisReply *reply = redis_batch_reply(&batch->redis_batch, at++);
        if (!reply || reply->type == REDIS_REPLY_ERROR)
            is_sound &= settle_failure(batch, i, reply, error);
        else if (!query->entries[i].value.data)
            settle(batch, i, LOAD_NO_ROW);
        else if (is_foreign(batch, i))
            settle(batch, i, LOAD_FOREIGN);
        else if (!lease_was_filled(reply))
            settle(batch, i, LOAD_REVOKED);
        else if (!batch->keys[i].is_missing)
            settle(batch, i, LOAD_FILLED);
        batch->keys[i].is_missing = false;
    }
    return is_sound;
}

static void release_leases(struct load_batch *batch)
{
    redis_batch_reset(&batch->redis_batch);
    for (size_t i = 0; i < batch->query->count; i++) {
        if (batch->query->entries[i].is_wanted)
            add_call(batch, &lease_scripts()->release, i, REDIS_COMMAND(batch->token));
    }
    struct error error;
    if (!redis_batch_send(&batch->redis_batch, batch->query->session->redis, &error))
        log_debug("leases are left to expire: %s", error.message);
}

static bool load(struct load_batch *batch, struct error *error)
{
    struct session *session = batch->query->session;
    /* Connecting can take long, and readers would wait on the leases meanwhile. */
    const struct redis_map *map =
        session_open_mysql(session, error) ? redis_client_map(session->redis, error) : NULL;
    if (!map)
        return false;
    batch->loader->has_table_per_slot |= map->is_cluster;
    bool is_sound = take_leases(batch, error);
    while (is_sound && batch->settled < batch->query->count)
        is_sound = rule_query_read(batch->query, error) && fill(batch, error);
    if (!is_sound)
        release_leases(batch);
    return is_sound;
}

bool loader_flush(struct loader *loader, struct error *error)
{
    struct rule_query *query = loader->query;
    if (query->count == 0)
        return true;
    struct lease_token token = lease_token_new();
    struct load_batch batch = {.loader = loader, .query = query, .token = text_from(token.digits)};
    bool is_loaded =
        (loader->dry_run || session_pace(query->session, loader->pacer, (int64_t)query->count, error)) &&
        format_guard_check(loader->guard, error) && (loader->dry_run || load(&batch, error));
    enum load_result rest = is_loaded ? LOAD_FILLED : loader->guard->is_foreign ? LOAD_FOREIGN : LOAD_FAILED;
    loader->counts[rest] += (int64_t)(query->count - batch.settled);
    progress_add(query->session->progress, (int64_t)query->count);
    redis_batch_free(&batch.redis_batch);
    rule_query_clear(query);
    if (loader->counted)
        loader->counted(loader);
    return is_loaded;
}

static bool flush_if_full(struct loader *loader, struct error *error)
{
    bool has_room = !rule_query_is_full(loader->query) &&
                    (int64_t)loader->query->count < pacer_piece(loader->pacer, QUERY_MOST_ENTRIES);
    return has_room || loader_flush(loader, error);
}

bool loader_add_key(struct loader *loader, struct text key, struct error *error)
{
    rule_query_add_key(loader->query, key);
    return flush_if_full(loader, error);
}

static bool add_identity(void *context, const struct text *identity, struct error *error)
{
    struct loader *loader = context;
    return rule_query_add_identity(loader->query, identity, error) && flush_if_full(loader, error);
}

bool loader_load_all(struct loader *loader, struct error *error)
{
    return rule_query_list(loader->query, add_identity, loader, error) && loader_flush(loader, error);
}
