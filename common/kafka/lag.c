#include "common/kafka/lag.h"

#include <glib.h>

#include "common/clock.h"
#include "common/hash_table.h"
#include "common/health.h"
#include "common/log.h"
#include "common/problems.h"

enum { MOST_NAMED = 50 };
enum trouble_kind { UNREADABLE, BLOCKED, TROUBLE_KINDS };

static const char *const problem_kinds[] = {"unreadable_partitions", "open_transaction"};

struct kafka_lags {
    const char *part;
    const struct kafka_settings *settings;
    struct kafka_reader *reader;
    GHashTable *all;                     /* by "topic:partition" */
    GHashTable *reported[TROUBLE_KINDS]; /* by topic, an array of its partitions as of the last round */
    GHashTable *down_brokers;
};

static void free_lag(void *value)
{
    struct kafka_lag *lag = value;
    g_free(lag->topic);
    g_free(lag->trouble);
    g_free(lag);
}

const struct kafka_lag *kafka_lags_get(struct kafka_lags *lags, const char *topic, int32_t partition)
{
    char name[PARTITION_NAME_SIZE];
    struct kafka_lag *lag = g_hash_table_lookup(lags->all, partition_name_format(name, topic, partition));
    if (!lag) {
        lag = g_new(struct kafka_lag, 1);
        *lag = (struct kafka_lag){
            .topic = g_strdup(topic), .partition = partition, .known_ms = clock_monotonic_ms()};
        g_hash_table_insert(lags->all, g_strdup(name), lag);
    }
    return lag;
}

void kafka_lags_remove(struct kafka_lags *lags, const char *topic, int32_t partition)
{
    char name[PARTITION_NAME_SIZE];
    g_hash_table_remove(lags->all, partition_name_format(name, topic, partition));
    if (g_hash_table_size(lags->all) == 0) /* so no further round comes */
        kafka_lags_update(lags, NULL, 0);
}

/* A look-up stops at the first open transaction, like the reading. Only a fetch tells what lies behind it. */
static void measure(struct kafka_lag *lag, const struct kafka_offsets *offsets,
                    struct kafka_fetching fetching, int64_t now_ms)
{
    g_free(lag->trouble);
    lag->trouble = g_strdup(offsets->is_answered ? fetching.failure : offsets->failure);
    lag->is_known = !lag->trouble;
    lag->is_blocked = false;
    if (!lag->is_known)
        return;
    bool is_still_open = lag->end > lag->readable_end && offsets->end == lag->readable_end;
    lag->known_ms = now_ms;
    lag->open_since_ms = is_still_open ? lag->open_since_ms : now_ms;
    lag->readable_end = offsets->end;
    lag->end = MAX(offsets->end, fetching.end);
    lag->is_blocked = lag->end > lag->readable_end && now_ms - lag->open_since_ms >= problem_patience_ms();
}

static void add_to_topic(GHashTable *topics, struct kafka_lag *lag)
{
    if (!g_hash_table_contains(topics, lag->topic))
        g_hash_table_insert(topics, g_strdup(lag->topic), g_ptr_array_new());
    g_ptr_array_add(g_hash_table_lookup(topics, lag->topic), lag);
}

static int compare_partitions(const void *left, const void *right)
{
    return (*(struct kafka_lag *const *)left)->partition - (*(struct kafka_lag *const *)right)->partition;
}

static void raise_problem(const struct kafka_lags *lags, enum trouble_kind kind, GPtrArray *partitions)
{
    g_ptr_array_sort(partitions, compare_partitions);
    const struct kafka_lag *first = partitions->pdata[0];
    g_autoptr(GString) names = g_string_new(NULL);
    g_string_printf(names, "%s partition%s", first->topic, partitions->len > 1 ? "s" : "");
    for (unsigned i = 0; i < MIN(partitions->len, MOST_NAMED); i++)
        g_string_append_printf(names, "%s %d", i ? "," : "",
                               ((struct kafka_lag *)partitions->pdata[i])->partition);
    if (partitions->len > MOST_NAMED)
        g_string_append_printf(names, " and %u more", partitions->len - MOST_NAMED);
    if (kind == UNREADABLE)
        problem_raise(problem_kinds[kind], first->topic, "%s: %s can't be read: %s", lags->part, names->str,
                      first->trouble);
    else
        problem_raise(problem_kinds[kind], first->topic,
                      "%s: an open Kafka transaction holds back %s, from offset %" G_GINT64_FORMAT
                      " of partition %d. Its producer must commit or abort it; `kafka-transactions.sh "
                      "describe-producers` names that producer",
                      lags->part, names->str, first->readable_end, first->partition);
}

static void report_topics(struct kafka_lags *lags, enum trouble_kind kind, GHashTable *topics)
{
    FOR_EACH_VALUE (void, partitions, topics)
        raise_problem(lags, kind, partitions);
    FOR_EACH_KEY (const char, topic, lags->reported[kind]) {
        if (!g_hash_table_contains(topics, topic))
            problem_clear(problem_kinds[kind], topic);
    }
    g_hash_table_unref(lags->reported[kind]);
    lags->reported[kind] = topics;
}

/* The group reports on the cluster as a whole, under the addresses that were configured. */
static void report_broker(const struct kafka_lags *lags, GHashTable *down,
                          const struct kafka_offsets *offsets)
{
    char *address =
        g_strconcat(offsets->silent_broker,
                    strcmp(offsets->silent_broker, lags->settings->brokers) ? "" : "/leader", NULL);
    if (g_hash_table_add(down, address))
        health_report_down(lags->part, "kafka", address, offsets->failure);
}

static void forget_other_brokers(struct kafka_lags *lags, GHashTable *down)
{
    FOR_EACH_KEY (const char, address, lags->down_brokers) {
        if (g_hash_table_contains(down, address))
            continue;
        log_info("%s: no partition waits for the broker at %s any more", lags->part, address);
        health_forget(lags->part, "kafka", address);
    }
    g_hash_table_unref(lags->down_brokers);
    lags->down_brokers = down;
}

void kafka_lags_update(struct kafka_lags *lags, const struct kafka_offsets *all, size_t count)
{
    int64_t now_ms = clock_monotonic_ms();
    bool is_any_answered = false;
    GHashTable *down = string_table_new(NULL);
    GHashTable *topics[] = {string_table_new((GDestroyNotify)g_ptr_array_unref),
                            string_table_new((GDestroyNotify)g_ptr_array_unref)};
    for (size_t i = 0; i < count; i++) {
        char name[PARTITION_NAME_SIZE];
        struct kafka_lag *lag =
            g_hash_table_lookup(lags->all, partition_name_format(name, all[i].topic, all[i].partition));
        if (!lag || (!all[i].is_answered && !all[i].failure))
            continue;
        measure(lag, &all[i], kafka_reader_fetching(lags->reader, lag->topic, lag->partition), now_ms);
        is_any_answered |= all[i].is_answered;
        if (all[i].silent_broker)
            report_broker(lags, down, &all[i]);
        if (lag->is_blocked || now_ms - lag->known_ms >= problem_patience_ms())
            add_to_topic(topics[lag->is_blocked ? BLOCKED : UNREADABLE], lag);
    }
    for (enum trouble_kind kind = 0; kind < TROUBLE_KINDS; kind++)
        report_topics(lags, kind, topics[kind]);
    /* A round in which Kafka said nothing at all clears no broker. */
    if (count == 0 || is_any_answered || g_hash_table_size(down) > 0)
        forget_other_brokers(lags, down);
    else
        g_hash_table_unref(down);
}

int64_t kafka_lags_interval_ms(void)
{
    return MIN(problem_patience_ms() / 3, 5000);
}

struct kafka_lags *kafka_lags_new(const char *part, const struct kafka_settings *settings,
                                  struct kafka_reader *reader)
{
    struct kafka_lags *lags = g_new(struct kafka_lags, 1);
    *lags = (struct kafka_lags){part,
                                settings,
                                reader,
                                string_table_new(free_lag),
                                {string_table_new(NULL), string_table_new(NULL)},
                                string_table_new(NULL)};
    return lags;
}

void kafka_lags_free(struct kafka_lags *lags)
{
    if (!lags)
        return;
    g_hash_table_unref(lags->all);
    for (enum trouble_kind kind = 0; kind < TROUBLE_KINDS; kind++)
        g_hash_table_unref(lags->reported[kind]);
    g_hash_table_unref(lags->down_brokers);
    g_free(lags);
}
