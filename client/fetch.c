/* The read path: the local cache, Redis, the Bloom filter, the lease, and last the database. A fetch of one
 * entry is a fetch of many with a count of 1. */
#include <glib.h>

#include "client/entry.h"
#include "client/filter.h"
#include "client/lease.h"
#include "client/read.h"
#include "client/value.h"
#include "common/clock.h"
#include "common/hash_table.h"

enum { FIRST_POLL_US = 2000, LONGEST_POLL_US = 100 * 1000 };

struct fetch {
    struct reads reads;
    cachewarden_loader *load_one; /* or else load_many */
    cachewarden_many_loader *load_many;
    void *context;
    struct lease_holder holder;
};

/* One call of the loader. */
struct load {
    struct fetch *fetch;
    size_t *wanted;
    struct cachewarden_value *values;
    size_t count;
};

/* How many loaders of several entries the thread is in. A fetch from there must not wait for a lease, which
 * may be the loader's own, or that of another such loader that waits for this one. */
static _Thread_local int open_many_loads;

static bool needs_lease(const struct read *read)
{
    return read->step == READ_BEGUN || read->step == READ_MISSED;
}

static bool any_needs_lease(const struct reads *reads)
{
    FOR_EACH_READ (read, reads) {
        if (needs_lease(read))
            return true;
    }
    return false;
}

static bool needs_load(const struct read *read)
{
    return read->step == READ_LEASED || read->step == READ_UNLEASED || read->step == READ_BYPASSED;
}

/* Ends the reads at `step` whose rows are known not to exist. An old value shows that one may. */
static void ask_filters(struct fetch *fetch, enum read_step step)
{
    const struct reads *reads = &fetch->reads;
    AUTO_REDIS_BATCH(releases);
    struct filter_question *questions = NULL;
    size_t count = 0;
    FOR_EACH_READ (read, reads) {
        if (read->step != step || !read->entry->filter || read->has_asked_filter || read->value->data)
            continue;
        questions = questions ? questions : ARENA_NEW(&releases.arena, struct filter_question, reads->count);
        questions[count++] = (struct filter_question){.entry = read->entry, .context = read};
        read->has_asked_filter = true;
    }
    filter_ask(reads->cache, questions, count);
    for (size_t i = 0; i < count; i++) {
        struct read *read = questions[i].context;
        if (!questions[i].is_denied)
            continue;
        if (step == READ_LEASED)
            lease_add_release(&releases, &fetch->holder, read->key);
        read->value->source = CACHEWARDEN_FROM_FILTER;
        read->step = READ_DONE;
    }
    lease_send_releases(&releases, reads->cache->pool);
}

static void ask_leases(struct fetch *fetch, bool is_last)
{
    const struct reads *reads = &fetch->reads;
    AUTO_REDIS_BATCH(calls);
    FOR_EACH_READ (read, reads) {
        if (needs_lease(read))
            lease_add_get(&calls, &fetch->holder, read->key);
    }
    redis_pool_try(reads->cache->pool, &calls, reads->error);
    size_t next = 0;
    FOR_EACH_READ (read, reads) {
        if (!needs_lease(read))
            continue;
        switch (lease_take_reply(redis_batch_reply(&calls, next++), read->value, reads->error)) {
        case LEASE_HIT:
        case LEASE_NULL:
            read->value->source = CACHEWARDEN_FROM_REDIS;
            read_keep(reads->cache, read);
            break;
        case LEASE_STALE:
            read->step = READ_DONE;
            break;
        case LEASE_LOAD:
            read->step = READ_LEASED;
            break;
        case LEASE_WAIT:
            read->step = is_last ? READ_UNLEASED : READ_MISSED;
            break;
        default:
            read->step = READ_BYPASSED;
        }
    }
}

static bool call_loader(void *context)
{
    const struct load *load = context;
    const struct fetch *fetch = load->fetch;
    if (fetch->load_one)
        return value_produce(fetch->load_one, fetch->context, load->values, fetch->reads.error) !=
               CACHEWARDEN_FAILED;
    open_many_loads++;
    enum cachewarden_status status =
        fetch->load_many(fetch->context, load->wanted, load->count, load->values);
    open_many_loads--;
    bool is_loaded = status == CACHEWARDEN_OK || status == CACHEWARDEN_ABSENT;
    for (size_t i = 0; !is_loaded && i < load->count; i++)
        cachewarden_value_free(&load->values[i]);
    return is_loaded || error_set(fetch->reads.error, "the callback failed");
}

/* Gives the reads what was loaded, and stores it under their leases. A read whose fill fails keeps its lease.
 */
static void store(const struct load *load)
{
    const struct reads *reads = &load->fetch->reads;
    AUTO_REDIS_BATCH(fills);
    for (size_t i = 0; i < load->count; i++) {
        struct read *read = &reads->all[load->wanted[i]];
        cachewarden_value_free(read->value);
        *read->value = load->values[i];
        read->value->source = read->step == READ_BYPASSED ? CACHEWARDEN_FROM_BYPASS : CACHEWARDEN_FROM_LOADER;
        if (read->step == READ_LEASED)
            lease_add_fill(&fills, &load->fetch->holder, read->key, read->entry, read->value);
    }
    redis_pool_try(reads->cache->pool, &fills, reads->error);
    size_t next = 0;
    FOR_EACH_READ (read, reads) {
        if (read->step != READ_LEASED)
            continue;
        const redisReply *reply = redis_batch_reply(&fills, next++);
        if (lease_was_filled(reply))
            read_keep(reads->cache, read);
        else if (reply && reply->type != REDIS_REPLY_ERROR)
            read->step = READ_DONE;
        else
            read->value->source = CACHEWARDEN_FROM_BYPASS;
    }
}

/* Ends every read that needs a load, with one call of the loader. After a failure, old values stand. */
static void load_missing(struct fetch *fetch)
{
    const struct reads *reads = &fetch->reads;
    struct load load = {.fetch = fetch};
    bool has_all_old_values = true;
    FOR_EACH_READ (read, reads) {
        load.count += needs_load(read);
        has_all_old_values &= !needs_load(read) || read->value->data;
    }
    if (load.count == 0)
        return;
    AUTO_REDIS_BATCH(releases);
    load.values = ARENA_NEW(&releases.arena, struct cachewarden_value, load.count);
    size_t *next = load.wanted = ARENA_NEW(&releases.arena, size_t, load.count);
    FOR_EACH_READ (read, reads) {
        if (needs_load(read))
            *next++ = (size_t)(read - reads->all);
    }
    int64_t wait_ms = has_all_old_values ? 0 : reads->cache->settings.load_wait_ms;
    if (load_gate_run(reads->cache->gate, wait_ms, call_loader, &load, reads->error))
        store(&load);
    FOR_EACH_READ (read, reads) {
        if (read->step == READ_LEASED)
            lease_add_release(&releases, &fetch->holder, read->key);
        if (needs_load(read))
            read->step = READ_DONE;
    }
    lease_send_releases(&releases, reads->cache->pool);
}

/* Waiters ask Redis and don't share one result in memory: a load that began before an invalidation must not
 * answer a reader that came after it. They outlast one lease, so that one of them replaces a dead holder.
 * They hold no lease while they wait, so two fetches never wait for each other. */
static void read_under_leases(struct fetch *fetch)
{
    struct cachewarden *cache = fetch->reads.cache;
    fetch->holder = lease_holder_new(cache);
    /* Asked before the lease, so that a flood of made-up ids writes nothing to Redis. */
    ask_filters(fetch, READ_MISSED);
    int64_t deadline_ms = clock_monotonic_ms() + cache->settings.lease_ms + 2 * LONGEST_POLL_US / 1000;
    for (int pause_us = FIRST_POLL_US;; pause_us = MIN(2 * pause_us, LONGEST_POLL_US)) {
        ask_leases(fetch, open_many_loads > 0 || clock_monotonic_ms() > deadline_ms);
        ask_filters(fetch, READ_LEASED);
        load_missing(fetch);
        if (!any_needs_lease(&fetch->reads))
            return;
        g_usleep((gulong)g_random_int_range(pause_us / 2, pause_us));
    }
}

/* OK if every read has an answer, be it a fallback. */
static enum cachewarden_status read_through(struct fetch *fetch)
{
    const struct reads *reads = &fetch->reads;
    reads_find_hits(reads);
    if (any_needs_lease(reads))
        read_under_leases(fetch);
    else
        load_missing(fetch);

    bool is_complete = true, has_trouble = false;
    FOR_EACH_READ (read, reads) {
        if (read->original)
            *read->value = value_share(read->original->value, read->original->value->source);
    }
    FOR_EACH_READ (read, reads) {
        struct cachewarden_value *value = read->value;
        has_trouble |= value->source == CACHEWARDEN_FROM_NOWHERE || value->source == CACHEWARDEN_FROM_BYPASS;
        if (value->source == CACHEWARDEN_FROM_NOWHERE && read->entry->fallback) {
            cachewarden_value_set(value, read->entry->fallback, read->entry->fallback_size);
            value->source = CACHEWARDEN_FROM_FALLBACK;
        }
        is_complete &= value->source != CACHEWARDEN_FROM_NOWHERE;
    }
    enum cachewarden_status status = is_complete ? CACHEWARDEN_OK : CACHEWARDEN_FAILED;
    return has_trouble ? handle_report(status, reads->error) : status;
}

enum cachewarden_status cachewarden_fetch(struct cachewarden *cache, const struct cachewarden_entry *entry,
                                          cachewarden_loader *load, void *context,
                                          struct cachewarden_value *value)
{
    struct error error;
    *value = (struct cachewarden_value){0};
    if (!entry_check(entry, ENTRY_TO_CACHE, &error))
        return handle_report(CACHEWARDEN_FAILED, &error);
    AUTO_ARENA(arena);
    struct read read = {.entry = entry, .value = value};
    struct fetch fetch = {.reads = {cache, &read, 1, &arena, &error}, .load_one = load, .context = context};
    enum cachewarden_status status = read_through(&fetch);
    return status == CACHEWARDEN_OK && !value->data ? CACHEWARDEN_ABSENT : status;
}

/* A loader that was asked twice for a row might set only one of the values, and the other would be absent. */
static void set_repeats_aside(const struct reads *reads)
{
    GHashTable *originals = arena_table_new(reads->arena, entry_hash, entry_equal);
    FOR_EACH_READ (read, reads) {
        read->original = g_hash_table_lookup(originals, read->entry);
        if (read->original)
            read->step = READ_DONE;
        else
            g_hash_table_insert(originals, (void *)read->entry, read);
    }
}

enum cachewarden_status cachewarden_fetch_many(struct cachewarden *cache,
                                               const struct cachewarden_entry *entries, size_t count,
                                               cachewarden_many_loader *load, void *context,
                                               struct cachewarden_value *values)
{
    if (count == 0)
        return CACHEWARDEN_OK;
    struct error error;
    memset(values, 0, count * sizeof *values);
    AUTO_ARENA(arena);
    struct read *all = ARENA_NEW(&arena, struct read, count);
    for (size_t i = 0; i < count; i++) {
        if (!entry_check(&entries[i], ENTRY_TO_CACHE, &error)) {
            error_prepend(&error, "entry %zu", i + 1);
            return handle_report(CACHEWARDEN_FAILED, &error);
        }
        all[i] = (struct read){.entry = &entries[i], .value = &values[i]};
    }
    struct fetch fetch = {
        .reads = {cache, all, count, &arena, &error}, .load_many = load, .context = context};
    set_repeats_aside(&fetch.reads);
    return read_through(&fetch);
}
