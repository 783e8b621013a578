#include "worker/fill/loader.h"

#include "common/redis/batch.h"
#include "common/redis/lease.h"

const char *const load_result_names[] = {"filled", "present", "revoked", "no_row", "foreign", "failed"};

enum {
    /* Redis serves nobody else during a script. These keep one call to about a millisecond. */
    KEYS_PER_CALL = 250,
    BYTES_PER_CALL = 128 * 1024,
    PROBE_KEYS = 64,
    KEYS_BEFORE_PROBE = 200, /* a smaller job would not gain what the probe costs */
};

enum load_step { STEP_NONE, STEP_LEASE, STEP_FILL_PROVISIONAL, STEP_FILL, STEP_RELEASE };

struct load_batch {
    struct loader *loader;
    struct rule_query *query;
    struct text token;
    struct redis_batch redis_batch;
    size_t settled;
    struct {
        bool is_missing;
        enum value_format format; /* of the value that it has */
        size_t size;              /* the same, or an estimate until Redis has said */
        enum load_step step;      /* to be sent next */
        const redisReply *reply;  /* to the last step; NULL if none came */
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

static bool reply_says(const redisReply *reply, const char *words)
{
    return reply && reply->type == REDIS_REPLY_ERROR && strstr(reply->str, words);
}

/* Writes the arguments that follow the token and the values, and returns how many there are. */
static size_t write_options(struct load_batch *batch, enum load_step step, struct text *words)
{
    const struct loader *loader = batch->loader;
    const struct refresh_rule *rule = batch->query->rule;
    struct redis_batch *redis_batch = &batch->redis_batch;
    if (step == STEP_RELEASE)
        return 0;
    if (step != STEP_FILL) {
        words[0] = redis_batch_number(redis_batch, loader->lease_ms);
        words[1] = step == STEP_LEASE ? TEXT("refresh") : TEXT("provisional");
        return step == STEP_LEASE && !loader->overwrites ? 1 : 2;
    }
    words[0] = rule->ttl_ms > 0 ? redis_batch_number(redis_batch, rule->ttl_ms) : TEXT("forever");
    if (rule->stale_for_ms <= 0)
        return 1;
    words[1] = TEXT("stale");
    words[2] = redis_batch_number(redis_batch, rule->stale_for_ms);
    return 3;
}

/* Adds one call for the first of these entries, and for as many of the next as can share it. They are sorted
 * by step. Returns how many it took. */
static size_t add_call(struct load_batch *batch, const size_t *indexes, size_t count)
{
    const struct loader *loader = batch->loader;
    enum load_step step = batch->keys[indexes[0]].step;
    bool is_fill = step == STEP_FILL || step == STEP_FILL_PROVISIONAL;
    count = MIN(count, loader->servers == SERVERS_ONE && step != STEP_RELEASE ? KEYS_PER_CALL : 1);
    struct text keys[KEYS_PER_CALL + 2], arguments[KEYS_PER_CALL + 4];
    size_t taken = 0, bytes = 0, argument_count = 1;
    do {
        const struct query_entry *entry = &batch->query->entries[indexes[taken]];
        keys[taken > 0 ? taken + 2 : 1] = entry->key;
        if (is_fill)
            arguments[argument_count++] = entry->value;
        bytes += batch->keys[indexes[taken]].size + entry->value.size;
    } while (++taken < count && bytes < BYTES_PER_CALL && batch->keys[indexes[taken]].step == step);
    keys[0] = taken > 1 ? redis_batch_number(&batch->redis_batch, (int64_t)taken + 1) : TEXT("2");
    keys[2] = lease_table_of(keys[1], loader->has_table_per_slot, &batch->redis_batch.arena);
    arguments[0] = batch->token;
    argument_count += write_options(batch, step, arguments + argument_count);
    const struct lease_scripts *scripts = lease_scripts();
    const struct redis_script *script = step == STEP_LEASE ? &scripts->get : &scripts->release;
    redis_batch_add_script_of_keys(&batch->redis_batch, is_fill ? &scripts->fill : script,
                                   (struct redis_command){keys, taken + 2},
                                   (struct redis_command){arguments, argument_count});
    return taken;
}

/* Sends each key's step, and gives each its reply. */
static bool send_steps(struct load_batch *batch, struct error *error)
{
    size_t indexes[QUERY_MOST_ENTRIES], call_sizes[QUERY_MOST_ENTRIES], count = 0, calls = 0;
    for (enum load_step step = STEP_LEASE; step <= STEP_RELEASE; step++) {
        for (size_t i = 0; i < batch->query->count; i++) {
            if (batch->keys[i].step == step)
                indexes[count++] = i;
        }
    }
    redis_batch_reset(&batch->redis_batch);
    for (size_t at = 0; at < count; at += call_sizes[calls++])
        call_sizes[calls] = add_call(batch, indexes + at, count - at);
    bool is_sent = redis_batch_send(&batch->redis_batch, batch->query->session->redis, error);
    for (size_t call = 0, at = 0; call < calls; call++) {
        const redisReply *reply = redis_batch_reply(&batch->redis_batch, call);
        bool is_list = call_sizes[call] > 1 && reply && redis_reply_is_array(reply, call_sizes[call]);
        for (size_t place = 0; place < call_sizes[call]; place++, at++) {
            batch->keys[indexes[at]].reply = is_list ? reply->element[place] : reply;
            batch->keys[indexes[at]].step = STEP_NONE;
        }
    }
    return is_sent;
}

static bool ask_for_leases(struct load_batch *batch, struct error *error)
{
    struct loader *loader = batch->loader;
    for (size_t i = 0; i < batch->query->count; i++) {
        batch->keys[i].step = STEP_LEASE;
        batch->keys[i].size = loader->mean_value_size;
    }
    bool is_sent = send_steps(batch, error);
    for (size_t i = 0; i < batch->query->count && !loader->has_table_per_slot; i++) {
        if (reply_says(batch->keys[i].reply, "same slot")) {
            loader->has_table_per_slot = true;
            loader->servers = SERVERS_SEVERAL;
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
        const redisReply *reply = batch->keys[i].reply;
        enum lease_state state = lease_state_of(reply);
        bool has_value = state != LEASE_FAILED && reply->elements > 1;
        batch->keys[i].size = has_value ? reply->element[1]->len : 0;
        batch->query->entries[i].is_wanted = state == LEASE_LOAD;
        if (state == LEASE_LOAD) {
            batch->keys[i].is_missing = !has_value;
            batch->keys[i].format = has_value ? format_of(redis_reply_text(reply->element[1])) : FORMAT_TEXT;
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

/* Leaves wanted only the entries that got a provisional value. */
static bool fill(struct load_batch *batch, struct error *error)
{
    const struct rule_query *query = batch->query;
    for (size_t i = 0; i < query->count; i++) {
        if (!query->entries[i].is_wanted)
            continue;
        if (!query->entries[i].value.data || is_foreign(batch, i))
            batch->keys[i].step = STEP_RELEASE;
        else
            batch->keys[i].step = batch->keys[i].is_missing ? STEP_FILL_PROVISIONAL : STEP_FILL;
    }
    bool is_sound = send_steps(batch, error);
    for (size_t i = 0; i < query->count; i++) {
        if (!query->entries[i].is_wanted)
            continue;
        const redisReply *reply = batch->keys[i].reply;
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
        batch->keys[i].size = MAX(batch->keys[i].size, query->entries[i].value.size);
    }
    return is_sound;
}

static void release_leases(struct load_batch *batch)
{
    for (size_t i = 0; i < batch->query->count; i++)
        batch->keys[i].step = batch->query->entries[i].is_wanted ? STEP_RELEASE : STEP_NONE;
    struct error error;
    if (!send_steps(batch, &error))
        log_debug("leases are left to expire: %s", error.message);
}

/* A proxy that shards sends a script to the server of its first key, so keys can share a call only if there
 * is one server. This leases some made-up keys one by one, and sees whether the leases end up in one table.
 */
static bool has_one_server(const struct loader *loader)
{
    AUTO_REDIS_BATCH(leases);
    AUTO_REDIS_BATCH(removal);
    AUTO_REDIS_BATCH(releases);
    struct lease_token token = lease_token_new();
    struct text words[PROBE_KEYS + 2] = {TEXT("HDEL"), TEXT(LEASE_TABLE)};
    struct text lease_ms = redis_batch_number(&leases, loader->lease_ms);
    for (size_t i = 0; i < PROBE_KEYS; i++) {
        words[i + 2] = text_from(arena_format(&leases.arena, "%.*s%s",
                                              TEXT_FORMAT(refresh_rule_prefix(loader->query->rule)),
                                              lease_token_new().digits));
        struct redis_command keys = REDIS_COMMAND(TEXT("2"), words[i + 2], words[1]);
        redis_batch_add_script_of_keys(&leases, &lease_scripts()->get, keys,
                                       REDIS_COMMAND(text_from(token.digits), lease_ms));
        redis_batch_add_script_of_keys(&releases, &lease_scripts()->release, keys,
                                       REDIS_COMMAND(text_from(token.digits)));
    }
    redis_batch_add(&removal, words[1], (struct redis_command){words, G_N_ELEMENTS(words)});
    struct redis_client *redis = loader->query->session->redis;
    struct error error;
    if (redis_batch_send(&leases, redis, &error) && redis_batch_send(&removal, redis, &error) &&
        redis_batch_integer(&removal, 0, 0) == PROBE_KEYS)
        return true;
    if (!redis_batch_send(&releases, redis, &error))
        log_debug("leases are left to expire: %s", error.message);
    return false;
}

static bool load(struct load_batch *batch, struct error *error)
{
    struct loader *loader = batch->loader;
    struct session *session = batch->query->session;
    /* Connecting can take long, and readers would wait on the leases meanwhile. */
    const struct redis_map *map =
        session_open_mysql(session, error) ? redis_client_map(session->redis, error) : NULL;
    if (!map)
        return false;
    loader->has_table_per_slot |= map->is_cluster;
    if (loader->servers == SERVERS_UNKNOWN && loader->keys_loaded > 0 &&
        loader->keys_loaded + batch->query->count >= KEYS_BEFORE_PROBE)
        loader->servers =
            !loader->has_table_per_slot && has_one_server(loader) ? SERVERS_ONE : SERVERS_SEVERAL;
    /* A lease of over 64 bytes makes Redis index the table, which it would otherwise search from end to end.
     */
    g_autofree char *token =
        g_strconcat(lease_token_new().digits, loader->servers == SERVERS_ONE ? ":many-keys" : "", NULL);
    batch->token = text_from(token);
    bool is_sound = take_leases(batch, error);
    while (is_sound && batch->settled < batch->query->count)
        is_sound = rule_query_read(batch->query, error) && fill(batch, error);
    if (!is_sound)
        release_leases(batch);
    size_t bytes = 0;
    for (size_t i = 0; i < batch->query->count; i++)
        bytes += batch->keys[i].size;
    loader->mean_value_size = bytes / MAX(batch->query->count, 1);
    loader->keys_loaded += batch->query->count;
    return is_sound;
}

bool loader_flush(struct loader *loader, struct error *error)
{
    struct rule_query *query = loader->query;
    if (query->count == 0)
        return true;
    struct load_batch batch = {.loader = loader, .query = query};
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
