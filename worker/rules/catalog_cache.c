#include "worker/rules/catalog_cache.h"

#include <stdatomic.h>

#include "common/backoff.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/mysql/catalog.h"
#include "common/thread.h"

enum {
    WAKE_INTERVAL_MS = 200,
    RECHECK_AFTER_MS = 2000,
    REFRESH_AFTER_MS = 30000, /* in the background */
    DISTRUST_AFTER_MS = 60000,
    LONGEST_SILENCE_MS = 3000, /* before MySQL counts as away, and messages go on without it */
};

struct answer {
    struct table_types types;
    const struct foreign_keys *keys;
    unsigned request; /* the newest one made before it was fetched */
    int64_t fetched_at_ms;
    struct arena arena;
};

struct catalog_entry {
    char *database, *table;
    const struct rule_settings *rules; /* of the entry for the foreign keys */

    /* Shared. */
    _Atomic(struct answer *) delivered;
    atomic_uint newest_request;
    atomic_bool is_queued;

    /* The caller's thread. */
    struct answer *answer;
    unsigned version;
    unsigned awaited_request; /* an older answer is not trusted... */
    unsigned least_request;   /* ...and one older than this is not even kept */
    bool has_waiter;
};

struct catalog_cache {
    struct mysql_settings settings;
    struct mysql_connection *connection;
    void (*wake)(void *context);
    void *context;
    struct thread thread;
    GAsyncQueue *requests; /* of entries, each with a reference; the cache itself means stop */
    atomic_bool is_away, is_stopping;

    /* The thread's own. */
    int64_t woken_at_ms;
    enum mysql_failure failure; /* while MySQL is away */
};

static void answer_free(struct answer *answer)
{
    if (answer)
        arena_free(&answer->arena);
    g_free(answer);
}

static void clear_entry(void *object)
{
    struct catalog_entry *entry = object;
    answer_free(entry->answer);
    answer_free(atomic_load(&entry->delivered));
    g_free(entry->database);
    g_free(entry->table);
}

void catalog_entry_release(void *entry)
{
    g_atomic_rc_box_release_full(entry, clear_entry);
}

static void add_column(struct answer *answer, const struct mysql_column *column)
{
    struct column_definition *definition = &answer->types.definitions[answer->types.count];
    table_types_declare(&answer->types, text_from(column->name), text_from(column->declared_type),
                        &answer->arena);
    definition->character_set = arena_copy(&answer->arena, text_from(column->character_set));
    definition->inherits_character_set = !column->has_own_character_set;
    definition->is_required = !column->is_nullable;
    definition->is_generated = column->is_generated;
    definition->is_auto_increment = column->is_auto_increment;
}

static bool read_answer(struct catalog_cache *cache, const struct catalog_entry *entry, struct answer *answer,
                        struct error *error)
{
    AUTO_ARENA(scratch);
    struct mysql_table table;
    if (!mysql_connection_open(cache->connection, error))
        return false;
    if (entry->rules) {
        answer->keys =
            foreign_keys_read(cache->connection, entry->rules, FOREIGN_KEYS_WHOLE, &answer->arena, error);
        if (answer->keys)
            foreign_keys_report_hidden(answer->keys, &cache->settings);
        return answer->keys;
    }
    if (!mysql_catalog_read_columns(cache->connection, entry->database, entry->table, &table, &scratch,
                                    error))
        return false;
    table_types_reserve(&answer->types, table.column_count, &answer->arena);
    answer->types.read_at_ms = clock_wall_ms();
    for (size_t i = 0; i < table.column_count; i++)
        add_column(answer, &table.columns[i]);
    return true;
}

/* MySQL's names are utf8mb3, and it answers a question about any other with an error. */
static bool can_be_mysql_name(const char *name)
{
    while (*name && (unsigned char)*name < 0xF0)
        name++;
    return !*name;
}

static bool fetch(struct catalog_cache *cache, struct catalog_entry *entry, struct error *error)
{
    struct answer *answer = g_new0(struct answer, 1);
    answer->request = atomic_load(&entry->newest_request);
    answer->fetched_at_ms = clock_monotonic_ms();
    /* A connection that has been idle, or whose primary was replaced, gets closed, which is no outage. */
    bool was_open = mysql_connection_is_open(cache->connection);
    bool is_read = !can_be_mysql_name(entry->database) || !can_be_mysql_name(entry->table) ||
                   read_answer(cache, entry, answer, error) ||
                   (was_open && clock_monotonic_ms() - answer->fetched_at_ms < LONGEST_SILENCE_MS / 2 &&
                    read_answer(cache, entry, answer, error));
    answer_free(is_read ? atomic_exchange(&entry->delivered, answer) : answer);
    return is_read;
}

static void enqueue(struct catalog_cache *cache, struct catalog_entry *entry)
{
    if (!atomic_exchange(&entry->is_queued, true))
        g_async_queue_push(cache->requests, g_atomic_rc_box_acquire(entry));
}

/* Each wake has every waiting message decoded again, so a run of answers, as for many shards, shares one. */
static void wake_if_due(struct catalog_cache *cache)
{
    int64_t now_ms = clock_monotonic_ms();
    if (g_async_queue_length(cache->requests) > 0 && now_ms - cache->woken_at_ms < WAKE_INTERVAL_MS)
        return;
    cache->woken_at_ms = now_ms;
    cache->wake(cache->context);
}

static void serve(struct catalog_cache *cache, struct catalog_entry *entry, struct backoff *backoff)
{
    struct error error;
    atomic_store(&entry->is_queued, false);
    if (fetch(cache, entry, &error)) {
        backoff_reset(backoff);
        if (atomic_exchange(&cache->is_away, false))
            log_info("column types can be read from MySQL again");
        wake_if_due(cache);
        return;
    }
    enum mysql_failure failure = mysql_connection_failure(cache->connection);
    bool is_news = !atomic_exchange(&cache->is_away, true) || failure != cache->failure;
    cache->failure = failure;
    if (is_news && !atomic_load(&cache->is_stopping)) {
        log_warning("cannot read column types from MySQL, so changes that need them wait: %s", error.message);
        cache->wake(cache->context);
    }
    enqueue(cache, entry);
    thread_pause(&cache->is_stopping, backoff_next_ms(backoff));
}

static void *run(void *argument)
{
    struct catalog_cache *cache = argument;
    struct backoff backoff = {0};
    for (void *entry; (entry = g_async_queue_pop(cache->requests)) != cache;) {
        serve(cache, entry, &backoff);
        catalog_entry_release(entry);
    }
    return NULL;
}

struct catalog_cache *catalog_cache_new(const struct mysql_settings *mysql, void (*wake)(void *context),
                                        void *context)
{
    struct catalog_cache *cache = g_new(struct catalog_cache, 1);
    *cache = (struct catalog_cache){.settings = *mysql, .wake = wake, .context = context};
    cache->settings.connect_timeout_ms = MIN(mysql->connect_timeout_ms, LONGEST_SILENCE_MS);
    cache->settings.timeout_ms = MIN(mysql->timeout_ms, LONGEST_SILENCE_MS);
    cache->connection = mysql_connection_new(&cache->settings);
    mysql_connection_set_role(cache->connection, MYSQL_ROLE_PRIMARY_PREFERRED);
    cache->requests = g_async_queue_new_full(catalog_entry_release);
    thread_start(&cache->thread, "catalog", run, cache);
    return cache;
}

void catalog_cache_free(struct catalog_cache *cache)
{
    if (!cache)
        return;
    atomic_store(&cache->is_stopping, true);
    g_async_queue_push_front(cache->requests, cache);
    mysql_connection_interrupt(cache->connection);
    thread_join(&cache->thread);
    g_async_queue_unref(cache->requests);
    mysql_connection_free(cache->connection);
    g_free(cache);
}

static unsigned request(struct catalog_cache *cache, struct catalog_entry *entry)
{
    unsigned number = atomic_fetch_add(&entry->newest_request, 1) + 1;
    enqueue(cache, entry);
    return number;
}

static struct catalog_entry *add_entry(struct catalog_cache *cache, struct text database, struct text table,
                                       const struct rule_settings *rules)
{
    struct catalog_entry *entry = g_atomic_rc_box_new0(struct catalog_entry);
    entry->database = g_strndup(database.data, database.size);
    entry->table = g_strndup(table.data, table.size);
    entry->rules = rules;
    catalog_cache_forget(cache, entry);
    return entry;
}

struct catalog_entry *catalog_cache_add(struct catalog_cache *cache, struct text database, struct text table)
{
    return add_entry(cache, database, table, NULL);
}

struct catalog_entry *catalog_cache_add_foreign_keys(struct catalog_cache *cache,
                                                     const struct rule_settings *rules)
{
    return add_entry(cache, TEXT(""), TEXT(""), rules);
}

static void replace_answer(struct catalog_entry *entry, struct answer *answer)
{
    answer_free(entry->answer);
    entry->answer = answer;
    entry->version++;
}

void catalog_cache_forget(struct catalog_cache *cache, struct catalog_entry *entry)
{
    replace_answer(entry, NULL);
    entry->least_request = entry->awaited_request = request(cache, entry);
}

static void take_delivery(struct catalog_entry *entry, int64_t now_ms)
{
    struct answer *answer = atomic_load(&entry->delivered) ? atomic_exchange(&entry->delivered, NULL) : NULL;
    if (!answer || answer->request < entry->least_request) {
        answer_free(answer);
        return;
    }
    /* However late a waiting message comes back, the answer that it waited for must count as new. */
    if (entry->has_waiter)
        answer->fetched_at_ms = now_ms;
    replace_answer(entry, answer);
}

static bool is_answered(const struct catalog_entry *entry)
{
    return entry->answer && entry->answer->request >= entry->awaited_request;
}

struct catalog_view catalog_cache_view(struct catalog_cache *cache, struct catalog_entry *entry,
                                       int64_t now_ms)
{
    take_delivery(entry, now_ms);
    int64_t age_ms = is_answered(entry) ? now_ms - entry->answer->fetched_at_ms : 0;
    const struct foreign_keys *keys = entry->answer ? entry->answer->keys : NULL;
    if (keys)
        age_ms = age_ms * REFRESH_AFTER_MS / keys->lifetime_ms;
    if (age_ms > DISTRUST_AFTER_MS)
        entry->awaited_request = request(cache, entry);
    else if (age_ms > REFRESH_AFTER_MS && entry->answer->request == atomic_load(&entry->newest_request))
        request(cache, entry);

    struct catalog_view view = {CATALOG_SETTLED, entry->answer ? &entry->answer->types : NULL, entry->version,
                                keys};
    entry->has_waiter = !is_answered(entry);
    if (entry->has_waiter && !atomic_load(&cache->is_away))
        view.state = CATALOG_PENDING;
    else if (!entry->answer)
        view.state = CATALOG_AWAY;
    return view;
}

const struct table_types *catalog_cache_peek(struct catalog_entry *entry, int64_t now_ms)
{
    take_delivery(entry, now_ms);
    return entry->answer ? &entry->answer->types : NULL;
}

void catalog_cache_refresh(struct catalog_cache *cache, struct catalog_entry *entry)
{
    request(cache, entry);
}

bool catalog_cache_recheck(struct catalog_cache *cache, struct catalog_entry *entry, int64_t now_ms)
{
    /* The table may have been created since it was looked for in advance, however recently. */
    bool is_news = entry->answer && (now_ms - entry->answer->fetched_at_ms > RECHECK_AFTER_MS ||
                                     entry->awaited_request == entry->least_request);
    if (!is_answered(entry) || !is_news)
        return false;
    entry->awaited_request = request(cache, entry);
    entry->has_waiter = true;
    return !atomic_load(&cache->is_away);
}
