#include "worker/engine/marker/shard_finder.h"

#include "common/clock.h"
#include "common/embed.h"
#include "common/hash_table.h"

EMBED_TEXT(check_script, "worker/engine/marker/server_check.lua");

/* With 16 keys for each of the servers found, the chance that a given server has none is below 1 in 10^6. */
enum { KEYS_PER_SERVER = 16, LEAST_KEYS = 32, MOST_KEYS = 8192, SEARCH_INTERVAL_MS = 10000 };

struct shard_finder {
    struct node *node;
    const char *prefix;
    void (*found)(void *context, struct node *node, unsigned number, const char *server_id);
    void *context;
    GHashTable *servers; /* the ids that this search has met */
    unsigned asked, answered;
    int64_t connection_ms; /* the node's up_since_ms at the last search */
    int64_t next_search_ms;
    bool has_failed;
};

char *shard_key(const char *prefix, unsigned number)
{
    return number > 0 ? g_strdup_printf("%s:%u", prefix, number) : g_strdup(prefix);
}

const char *shard_check_script(void)
{
    return check_script;
}

static void on_answer(void *context, redisReply *reply);

static void ask_up_to(struct shard_finder *finder, unsigned count)
{
    for (; finder->asked < MIN(count, MOST_KEYS); finder->asked++) {
        g_autofree char *key = shard_key(finder->prefix, finder->asked);
        redis_link_send(
            finder->node->link,
            REDIS_COMMAND(TEXT("EVAL"), text_from(check_script), TEXT("1"), text_from(key), TEXT("")),
            on_answer, finder);
    }
}

static void on_answer(void *context, redisReply *reply)
{
    struct shard_finder *finder = context;
    unsigned number = finder->answered++;
    if (!reply || reply->type != REDIS_REPLY_STRING) {
        /* An account without INFO is asked only once on each connection. */
        finder->has_failed |= number > 0 || !reply || redis_reply_verdict(reply) == REDIS_UNAVAILABLE;
    } else if (g_hash_table_add(finder->servers, g_strdup(reply->str))) {
        finder->found(finder->context, finder->node, number, reply->str);
        ask_up_to(finder, MAX(LEAST_KEYS, KEYS_PER_SERVER * g_hash_table_size(finder->servers)));
    }
}

void shard_finder_tick(struct shard_finder *finder)
{
    const struct node *node = finder->node;
    bool may_change = finder->has_failed || g_hash_table_size(finder->servers) > 1;
    bool is_due = node->up_since_ms != finder->connection_ms ||
                  (may_change && clock_monotonic_ms() >= finder->next_search_ms);
    if (!is_due || node->state != NODE_UP || finder->answered < finder->asked)
        return;
    g_hash_table_remove_all(finder->servers);
    finder->asked = finder->answered = 0;
    finder->has_failed = false;
    finder->connection_ms = node->up_since_ms;
    finder->next_search_ms = clock_monotonic_ms() + SEARCH_INTERVAL_MS;
    ask_up_to(finder, 1); /* the rest follow only if this one is allowed */
}

struct shard_finder *shard_finder_new(struct node *node, const char *prefix,
                                      void (*found)(void *context, struct node *node, unsigned number,
                                                    const char *server_id),
                                      void *context)
{
    struct shard_finder *finder = g_new(struct shard_finder, 1);
    *finder = (struct shard_finder){.node = node,
                                    .prefix = prefix,
                                    .found = found,
                                    .context = context,
                                    .servers = string_table_new(NULL)};
    return finder;
}

void shard_finder_free(struct shard_finder *finder)
{
    g_assert(finder->answered == finder->asked);
    g_hash_table_destroy(finder->servers);
    g_free(finder);
}
