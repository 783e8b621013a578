#include "common/kafka/offsets.h"

#include <glib.h>

#include "common/config/url.h"
#include "common/hash_table.h"
#include "common/kafka/query.h"

struct round {
    rd_kafka_t *client;
    struct arena *arena;
    struct error *error;
};

static void record(const struct round *round, struct kafka_offsets *offsets, enum kafka_question question,
                   const rd_kafka_topic_partition_t *answer)
{
    if (question == KAFKA_ASK_COMMIT) {
        offsets->committed = MAX(answer->offset, KAFKA_NO_COMMIT);
        if (answer->metadata_size > 0)
            offsets->metadata =
                arena_copy(round->arena, (struct text){answer->metadata, answer->metadata_size}).data;
    } else if (question == KAFKA_ASK_OLDEST) {
        offsets->oldest = answer->offset;
    } else if (question == KAFKA_ASK_END) {
        offsets->end = answer->offset;
    } else {
        offsets->since = answer->offset < 0 ? offsets->end : answer->offset;
    }
}

static void give_up(const struct round *round, struct kafka_offsets *offsets, const char *failure)
{
    offsets->is_answered = false;
    offsets->failure = failure;
    error_write(round->error, "cannot look up the offsets of %s partition %d: %s", offsets->topic,
                offsets->partition, failure);
}

/* Changes nothing if the request fails as a whole. */
static rd_kafka_resp_err_t send_slice(const struct round *round, enum kafka_question question,
                                      void *const *asked, unsigned count)
{
    g_autoptr(rd_kafka_topic_partition_list_t) list = rd_kafka_topic_partition_list_new((int)count);
    for (unsigned i = 0; i < count; i++) {
        const struct kafka_offsets *offsets = asked[i];
        rd_kafka_topic_partition_list_add(list, offsets->topic, offsets->partition)->offset =
            question == KAFKA_ASK_OLDEST ? KAFKA_START_EARLIEST
            : question == KAFKA_ASK_END  ? KAFKA_START_LATEST
                                         : offsets->since_ms;
    }
    rd_kafka_resp_err_t failure =
        question == KAFKA_ASK_COMMIT
            ? rd_kafka_committed(round->client, list, KAFKA_QUERY_TIMEOUT_MS)
            : rd_kafka_offsets_for_times(round->client, list, KAFKA_QUERY_TIMEOUT_MS);
    for (unsigned i = 0; !failure && i < count; i++) {
        struct kafka_offsets *offsets = asked[i];
        const rd_kafka_topic_partition_t *answer = &list->elems[i];
        if (answer->partition != offsets->partition || strcmp(answer->topic, offsets->topic) != 0)
            answer = rd_kafka_topic_partition_list_find(list, offsets->topic, offsets->partition);
        bool is_edge = question == KAFKA_ASK_OLDEST || question == KAFKA_ASK_END;
        if (answer->err || (is_edge && answer->offset < 0))
            give_up(round, offsets,
                    rd_kafka_err2str(answer->err ? answer->err : RD_KAFKA_RESP_ERR_OFFSET_NOT_AVAILABLE));
        else
            record(round, offsets, question, answer);
    }
    return failure;
}

/* Stops at the first request that fails as a whole, and leaves in `asked` those that got no answer. */
static rd_kafka_resp_err_t send_question(const struct round *round, enum kafka_question question,
                                         GPtrArray *asked)
{
    while (asked->len > 0) {
        unsigned count = MIN(asked->len, KAFKA_LIST_MOST_PARTITIONS);
        rd_kafka_resp_err_t failure = send_slice(round, question, asked->pdata, count);
        if (failure)
            return failure;
        g_ptr_array_remove_range(asked, 0, count);
    }
    return RD_KAFKA_RESP_ERR_NO_ERROR;
}

/* By "topic:partition", the leader, or NULL for none. */
static GHashTable *index_leaders(const struct rd_kafka_metadata *metadata)
{
    g_autoptr(GHashTable) brokers = g_hash_table_new(NULL, NULL);
    for (int i = 0; i < metadata->broker_cnt; i++)
        g_hash_table_insert(brokers, GINT_TO_POINTER(metadata->brokers[i].id), &metadata->brokers[i]);
    GHashTable *leaders = string_table_new(NULL);
    char name[PARTITION_NAME_SIZE];
    for (const rd_kafka_metadata_topic_t *topic = metadata->topics;
         topic < metadata->topics + metadata->topic_cnt; topic++) {
        for (int i = 0; i < topic->partition_cnt; i++)
            g_hash_table_insert(leaders,
                                g_strdup(partition_name_format(name, topic->topic, topic->partitions[i].id)),
                                g_hash_table_lookup(brokers, GINT_TO_POINTER(topic->partitions[i].leader)));
    }
    return leaders;
}

static void ask_leader(const struct round *round, enum kafka_question question,
                       const rd_kafka_metadata_broker_t *leader, GPtrArray *asked)
{
    rd_kafka_resp_err_t failure = send_question(round, question, asked);
    if (!failure)
        return;
    bool is_silent = failure < RD_KAFKA_RESP_ERR__END; /* the client's own errors */
    const char *address = address_make(leader->host, leader->port, round->arena).name;
    const char *reason =
        arena_format(round->arena, "the leader, broker %d at %s, %s (%s)", leader->id, address,
                     is_silent ? "doesn't answer" : "refuses", rd_kafka_err2str(failure));
    for (unsigned i = 0; i < asked->len; i++) {
        give_up(round, asked->pdata[i], reason);
        ((struct kafka_offsets *)asked->pdata[i])->silent_broker = is_silent ? address : NULL;
    }
}

static void give_all_up(const struct round *round, const GPtrArray *asked, const char *what,
                        rd_kafka_resp_err_t failure)
{
    const char *reason = arena_format(round->arena, "%s (%s)", what, rd_kafka_err2str(failure));
    for (unsigned i = 0; i < asked->len; i++)
        give_up(round, asked->pdata[i], reason);
}

/* librdkafka fails the whole request when one partition has no leader, or one leader doesn't answer. */
static void ask_each_leader(const struct round *round, enum kafka_question question, const GPtrArray *asked)
{
    const struct rd_kafka_metadata *metadata;
    rd_kafka_resp_err_t failure =
        rd_kafka_metadata(round->client, true, NULL, &metadata, KAFKA_QUERY_TIMEOUT_MS);
    if (failure) {
        give_all_up(round, asked, "Kafka doesn't answer", failure);
        return;
    }
    g_autoptr(GHashTable) leaders = index_leaders(metadata);
    g_autoptr(GHashTable) shares = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_ptr_array_unref);
    char name[PARTITION_NAME_SIZE];
    for (unsigned i = 0; i < asked->len; i++) {
        struct kafka_offsets *offsets = asked->pdata[i];
        void *leader =
            g_hash_table_lookup(leaders, partition_name_format(name, offsets->topic, offsets->partition));
        if (!leader) {
            give_up(round, offsets,
                    g_hash_table_contains(leaders, name)
                        ? "there is no leader, since no broker with an in-sync replica is running"
                        : "the topic is gone, or the account may not describe it");
            continue;
        }
        if (!g_hash_table_contains(shares, leader))
            g_hash_table_insert(shares, leader, g_ptr_array_new());
        g_ptr_array_add(g_hash_table_lookup(shares, leader), offsets);
    }
    FOR_EACH_PAIR (leader, share, shares)
        ask_leader(round, question, leader, share);
    rd_kafka_metadata_destroy(metadata);
}

/* The end is asked for before the time, so that a message that arrives in between is never skipped. */
bool kafka_offsets_ask(rd_kafka_t *client, struct kafka_offsets *all, size_t count, struct arena *arena,
                       struct error *error)
{
    const struct round round = {client, arena, error};
    for (size_t i = 0; i < count; i++) {
        all[i].questions |= all[i].questions & KAFKA_ASK_SINCE ? KAFKA_ASK_END : 0;
        all[i].is_answered = true;
        all[i].failure = all[i].silent_broker = NULL;
        all[i].committed = KAFKA_NO_COMMIT;
        all[i].metadata = "";
    }
    for (enum kafka_question question = KAFKA_ASK_COMMIT; question <= KAFKA_ASK_SINCE; question *= 2) {
        g_autoptr(GPtrArray) asked = g_ptr_array_new();
        for (size_t i = 0; i < count; i++) {
            if (all[i].is_answered && all[i].questions & question)
                g_ptr_array_add(asked, &all[i]);
        }
        rd_kafka_resp_err_t failure = send_question(&round, question, asked);
        if (failure && question != KAFKA_ASK_COMMIT)
            ask_each_leader(&round, question, asked);
        else if (failure)
            give_all_up(&round, asked, "the group's coordinator doesn't give its commits", failure);
    }
    for (size_t i = 0; i < count; i++) {
        if (!all[i].is_answered)
            return false;
    }
    return true;
}

struct kafka_offsets *kafka_offsets_of_topics(rd_kafka_t *client, struct string_list topics,
                                              struct kafka_offsets model, size_t *count, struct arena *arena,
                                              struct error *error)
{
    g_autoptr(rd_kafka_topic_partition_list_t) partitions = kafka_query_partitions(client, topics, error);
    if (!partitions)
        return NULL;
    rd_kafka_topic_partition_list_sort(partitions, NULL, NULL);
    *count = (size_t)partitions->cnt;
    struct kafka_offsets *all = ARENA_NEW(arena, struct kafka_offsets, *count + 1);
    for (size_t i = 0; i < *count; i++) {
        all[i] = model;
        all[i].topic = arena_copy(arena, text_from(partitions->elems[i].topic)).data;
        all[i].partition = partitions->elems[i].partition;
    }
    kafka_offsets_ask(client, all, *count, arena, error);
    return all;
}
