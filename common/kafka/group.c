#include "common/kafka/group.h"

#include <stdatomic.h>

#include "common/background.h"
#include "common/clock.h"
#include "common/hash_table.h"
#include "common/health.h"
#include "common/kafka/query.h"
#include "common/kafka/wakeup.h"
#include "common/log.h"
#include "common/problems.h"
#include "common/timer.h"

enum { COMMIT_INTERVAL_MS = 200, TICK_MS = 500, SURVEY_INTERVAL_MS = 3000, GOODBYE_MS = 3000 };

struct holding {
    char *topic;
    int32_t partition;
    void *state;
    uint64_t rebalance; /* the latest one that gave it to us */
    int64_t wanted_offset;
    char *metadata;
    uint64_t changes, changes_sent, changes_committed; /* counts of those to the offset or its metadata */
};

/* What the brokers last said of the topics. While the job runs, its thread owns the rest. */
struct survey {
    struct background_job *job;
    int64_t due_ms, interval_ms;
    struct string_list topics;
    rd_kafka_topic_partition_list_t *partitions;
    struct error error;
};

struct kafka_group {
    const struct kafka_settings *settings;
    struct kafka_group_options options;
    struct arena later_topics;
    const struct kafka_group_events *events;
    void *context;
    struct event_base *base;
    rd_kafka_t *client;
    rd_kafka_queue_t *queue;
    struct kafka_wakeup *wakeup;
    struct timer *tick;
    struct timer *commit_timer;
    struct survey survey;
    struct members *members;
    bool may_join;
    bool is_standing_by;      /* from a refusal to join until its next assignment */
    GHashTable *subscription; /* of names; empty until a survey has said what the patterns match */
    GHashTable *holdings;     /* by "topic:partition" */
    GHashTable *refused;      /* the names of topics that the account may not see */
    int64_t settled_ms;       /* when it last had its partitions, or had none to ask for */
    bool lacks_topics;
    uint64_t rebalance;
    bool has_joined;
    unsigned commits_under_way;
    bool has_lost_assignment;
    bool is_rejoining;
    bool is_reachable;
    bool is_leaving;
    struct error last_failure;
    atomic_bool is_ready, is_complete;
};

static struct holding *find_holding(struct kafka_group *group, const char *topic, int32_t partition)
{
    char name[PARTITION_NAME_SIZE];
    return g_hash_table_lookup(group->holdings, partition_name_format(name, topic, partition));
}

static void report_up(struct kafka_group *group)
{
    group->is_reachable = true;
    group->last_failure.message[0] = '\0';
    health_report_up(group->options.part, "kafka", group->settings->brokers);
}

/* For trouble that librdkafka reports on every retry. */
static void warn_once(struct kafka_group *group, const char *message)
{
    if (strcmp(message, group->last_failure.message) != 0)
        log_warning("%s: Kafka: %s", group->options.part, message);
    error_write(&group->last_failure, "%s", message);
}

static void send_commit(struct kafka_group *group, const rd_kafka_topic_partition_list_t *list)
{
    if (list && rd_kafka_commit(group->client, list, true) == RD_KAFKA_RESP_ERR_NO_ERROR)
        group->commits_under_way++;
}

/* A commit sent behind a JoinGroup is refused for its old generation, and an older librdkafka then forgets
 * the new one too, and has to join again. */
static void send_commits(void *context)
{
    struct kafka_group *group = context;
    if (group->commits_under_way > 0 || group->is_rejoining || group->options.alone)
        return;
    g_autoptr(rd_kafka_topic_partition_list_t) list = NULL;
    FOR_EACH_VALUE (struct holding, holding, group->holdings) {
        if (holding->changes == holding->changes_committed)
            continue;
        holding->changes_sent = holding->changes;
        if (!list)
            list = rd_kafka_topic_partition_list_new(8);
        rd_kafka_topic_partition_t *entry =
            rd_kafka_topic_partition_list_add(list, holding->topic, holding->partition);
        entry->offset = holding->wanted_offset;
        entry->metadata = holding->metadata ? strdup(holding->metadata) : NULL; /* the list frees it */
        entry->metadata_size = holding->metadata ? strlen(holding->metadata) : 0;
        if (list->cnt == KAFKA_LIST_MOST_PARTITIONS) {
            send_commit(group, list);
            g_clear_pointer(&list, rd_kafka_topic_partition_list_destroy);
        }
    }
    send_commit(group, list);
}

static void on_commit(rd_kafka_t *client, rd_kafka_resp_err_t failure, rd_kafka_topic_partition_list_t *list,
                      void *context)
{
    (void)client;
    struct kafka_group *group = context;
    if (group->commits_under_way > 0)
        group->commits_under_way--;
    for (int i = 0; !failure && list && i < list->cnt; i++) {
        struct holding *holding = find_holding(group, list->elems[i].topic, list->elems[i].partition);
        if (holding && !list->elems[i].err)
            holding->changes_committed = holding->changes_sent;
    }
    if (failure == RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED ||
        failure == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED)
        warn_once(group, "the account may not commit offsets");
    timer_fire_within(group->commit_timer, COMMIT_INTERVAL_MS);
}

static int drop_if_gone(void *name, void *value, void *context)
{
    (void)name;
    struct kafka_group *group = context;
    struct holding *holding = value;
    if (holding->rebalance == group->rebalance)
        return false;
    if (holding->state)
        group->events->revoked(group->context, holding->state);
    g_free(holding->topic);
    g_free(holding->metadata);
    g_free(holding);
    return true;
}

static void adopt(struct kafka_group *group, const rd_kafka_topic_partition_list_t *partitions)
{
    group->rebalance++;
    /* Another member may have had them since, and what is known of them would undo its commits. */
    if (group->has_lost_assignment)
        g_hash_table_foreach_remove(group->holdings, drop_if_gone, group);
    group->has_lost_assignment = false;
    int gained = 0;
    for (const rd_kafka_topic_partition_t *entry = partitions->elems;
         entry < partitions->elems + partitions->cnt; entry++) {
        struct holding *holding = find_holding(group, entry->topic, entry->partition);
        if (!holding) {
            holding = g_new(struct holding, 1);
            *holding = (struct holding){.topic = g_strdup(entry->topic), .partition = entry->partition};
            char name[PARTITION_NAME_SIZE];
            g_hash_table_insert(group->holdings,
                                g_strdup(partition_name_format(name, entry->topic, entry->partition)),
                                holding);
            holding->state = group->events->assigned(group->context, entry->topic, entry->partition);
            gained++;
        }
        holding->rebalance = group->rebalance;
    }
    unsigned lost = g_hash_table_foreach_remove(group->holdings, drop_if_gone, group);
    if (gained > 0 || lost > 0)
        log_info("%s: reading %d partitions (%d gained, %u given up)", group->options.part, partitions->cnt,
                 gained, lost);
    else if (!group->is_ready)
        log_info("%s: there is no partition for this instance to read yet", group->options.part);
    group->is_ready = true;
    group->is_complete = !group->is_standing_by && g_hash_table_size(group->refused) == 0;
    if (group->events->rebalanced)
        group->events->rebalanced(group->context);
}

static void subscribe(struct kafka_group *group)
{
    g_autoptr(rd_kafka_topic_partition_list_t) list = rd_kafka_topic_partition_list_new(8);
    FOR_EACH_KEY (const char, topic, group->subscription)
        rd_kafka_topic_partition_list_add(list, topic, RD_KAFKA_PARTITION_UA);
    rd_kafka_resp_err_t failure = group->may_join && list->cnt > 0 ? rd_kafka_subscribe(group->client, list)
                                                                   : rd_kafka_unsubscribe(group->client);
    if (failure)
        log_error("%s: cannot subscribe to the topics: %s", group->options.part, rd_kafka_err2str(failure));
}

static bool has_patterns(const struct kafka_group *group)
{
    for (size_t i = 0; i < group->options.topics.count; i++) {
        if (kafka_is_pattern(group->options.topics.items[i]))
            return true;
    }
    return false;
}

/* Subscribes to the listed names and to the topics that a survey found. Patterns have to wait for one. */
static void update_subscription(struct kafka_group *group, const rd_kafka_topic_partition_list_t *found)
{
    if (group->options.alone || (!found && has_patterns(group)))
        return;
    GHashTable *names = string_table_new(NULL);
    for (size_t i = 0; i < group->options.topics.count; i++) {
        if (!kafka_is_pattern(group->options.topics.items[i]))
            g_hash_table_add(names, g_strdup(group->options.topics.items[i]));
    }
    for (int i = 0; found && i < found->cnt; i++)
        g_hash_table_add(names, g_strdup(found->elems[i].topic));
    bool is_same = g_hash_table_size(names) == g_hash_table_size(group->subscription);
    FOR_EACH_KEY (const char, topic, names)
        is_same &= g_hash_table_contains(group->subscription, topic);
    g_hash_table_destroy(group->subscription);
    group->subscription = names;
    if (!is_same && group->may_join)
        subscribe(group);
}

/* A static member that comes back is handed its old partitions with no rebalance, so nobody would be given
 * those that were added meanwhile. If it leads the group, joining once more brings one about. */
static void rejoin_if_static(struct kafka_group *group)
{
    if (kafka_property(group->settings, "group.instance.id"))
        subscribe(group);
}

/* The eager protocol, with the difference worked out here: librdkafka's cooperative one can lose an
 * assignment or hang before 2.10. This client is assigned nothing, so it never fetches. */
static void on_rebalance(rd_kafka_t *client, rd_kafka_resp_err_t kind,
                         rd_kafka_topic_partition_list_t *partitions, void *context)
{
    struct kafka_group *group = context;
    if (kind != RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS || group->is_leaving) {
        group->has_lost_assignment |= rd_kafka_assignment_lost(client);
        if (!rd_kafka_assignment_lost(client) && !group->is_leaving)
            send_commits(group);
        group->is_rejoining = true;
        rd_kafka_assign(client, NULL);
        return;
    }
    /* This client only keeps the membership: were it assigned the partitions, it would fetch them too. */
    g_autoptr(rd_kafka_topic_partition_list_t) nothing = rd_kafka_topic_partition_list_new(0);
    rd_kafka_assign(client, nothing);
    if (!group->may_join) /* it was given them just as it left */
        return;
    group->is_rejoining = group->is_standing_by = false;
    members_note_assignment(group->members);
    timer_fire_within(group->commit_timer, 0);
    report_up(group);
    adopt(group, partitions);
    if (!group->has_joined)
        rejoin_if_static(group);
    group->has_joined = true;
}

static void on_decided(void *context, bool may_join)
{
    struct kafka_group *group = context;
    bool was_in = group->may_join;
    group->may_join = may_join;
    group->is_rejoining = true;
    if (was_in || g_hash_table_size(group->subscription) > 0)
        subscribe(group);
    if (may_join)
        return;
    group->is_standing_by = true;
    g_autoptr(rd_kafka_topic_partition_list_t) nothing = rd_kafka_topic_partition_list_new(0);
    adopt(group, nothing);
}

static void on_error(rd_kafka_t *client, int failure, const char *reason, void *context)
{
    (void)client;
    struct kafka_group *group = context;
    if (failure != RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN) {
        /* One broker of several may be down without harm; keep the cause for when all are. */
        error_write(&group->last_failure, "%s", reason);
        return;
    }
    group->is_reachable = false;
    health_report_down(group->options.part, "kafka", group->settings->brokers,
                       *group->last_failure.message ? group->last_failure.message : reason);
}

/* librdkafka leaves such a topic out of the subscription, and says so once. */
static void note_refusal(struct kafka_group *group, const char *topic, bool is_refused)
{
    if (is_refused) {
        g_hash_table_add(group->refused, g_strdup(topic));
        problem_raise(
            "refused_topic", topic,
            "%s: the Kafka account may not describe %s, so it is not read; allow it to read that topic",
            group->options.part, topic);
    } else if (g_hash_table_remove(group->refused, topic)) {
        problem_clear("refused_topic", topic);
    }
}

static void review_refusals(struct kafka_group *group, const rd_kafka_topic_partition_list_t *found)
{
    g_autoptr(GList) topics = g_hash_table_get_keys(group->refused);
    for (GList *link = topics; link; link = link->next) {
        g_autofree char *topic = g_strdup(link->data);
        if (rd_kafka_topic_partition_list_find(found, topic, 0) ||
            !g_hash_table_contains(group->subscription, topic))
            note_refusal(group, topic, false);
    }
}

static void serve(void *context)
{
    struct kafka_group *group = context;
    for (rd_kafka_message_t *event; (event = rd_kafka_consumer_poll(group->client, 0));) {
        warn_once(group, rd_kafka_message_errstr(event));
        if (event->rkt)
            note_refusal(group, rd_kafka_topic_name(event->rkt),
                         event->err == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED);
        rd_kafka_message_destroy(event);
    }
}

static void survey_topics(void *context)
{
    struct kafka_group *group = context;
    group->survey.partitions =
        kafka_query_partitions(group->client, group->survey.topics, &group->survey.error);
}

static void finish_survey(void *context)
{
    struct kafka_group *group = context;
    g_autoptr(rd_kafka_topic_partition_list_t) partitions = g_steal_pointer(&group->survey.partitions);
    group->survey.job = NULL;
    if (!partitions) {
        /* A member hears from librdkafka when every broker is down; this may have asked the only one that is.
         */
        if (group->is_reachable && group->is_ready && !group->options.alone)
            warn_once(group, group->survey.error.message);
        else
            on_error(NULL, RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN, group->survey.error.message, group);
        return;
    }
    if (!group->is_reachable)
        report_up(group);
    if (group->survey.topics.items == group->options.topics.items) {
        group->survey.due_ms = clock_monotonic_ms() + group->survey.interval_ms;
        group->lacks_topics = partitions->cnt == 0;
        update_subscription(group, partitions);
        review_refusals(group, partitions);
        /* librdkafka doesn't join while there is nothing to read. */
        if (group->options.alone || (partitions->cnt == 0 && !group->is_ready))
            adopt(group, partitions);
    }
}

/* librdkafka never rejoins after a fatal error, as when another instance takes this one's group.instance.id.
 */
static bool is_expelled(struct kafka_group *group)
{
    struct error cause;
    if (!rd_kafka_fatal_error(group->client, cause.message, sizeof cause.message))
        return false;
    error_prepend(&cause, "this instance is out of its group until it is restarted");
    health_report_down(group->options.part, "kafka", group->settings->brokers, cause.message);
    group->is_ready = group->is_complete = group->is_reachable = false;
    group->rebalance++;
    g_hash_table_foreach_remove(group->holdings, drop_if_gone, group);
    if (group->events->rebalanced)
        group->events->rebalanced(group->context);
    return true;
}

/* Outside the group it is given no partition, and nothing else would show that some go unread. */
static void watch_joining(struct kafka_group *group)
{
    int64_t now_ms = clock_monotonic_ms();
    bool is_settled = group->is_ready && (!group->is_rejoining || group->lacks_topics || !group->may_join);
    group->is_complete = group->is_ready && !group->is_standing_by && g_hash_table_size(group->refused) == 0;
    if (is_settled)
        group->settled_ms = now_ms;
    if (now_ms - group->settled_ms < problem_patience_ms()) {
        problem_clear("outside_group", group->options.id);
        return;
    }
    group->is_complete = false;
    problem_raise("outside_group", group->options.id,
                  "%s: this instance can't join the Kafka group %s, so partitions may go unread: %s",
                  group->options.part, group->options.id,
                  *group->last_failure.message
                      ? group->last_failure.message
                      : "its coordinator doesn't answer, or waits for another member");
}

/* Polling is what tells the group that this member is alive, so it goes on when the queue is empty. */
static void on_tick(void *context)
{
    struct kafka_group *group = context;
    serve(group);
    if (is_expelled(group))
        return;
    watch_joining(group);
    bool is_curious =
        group->options.alone || !group->is_complete || group->is_rejoining || has_patterns(group);
    if (!group->survey.job &&
        (!group->is_reachable || (is_curious && clock_monotonic_ms() >= group->survey.due_ms))) {
        group->survey.topics = group->options.topics;
        group->survey.job = background_start(group->base, survey_topics, finish_survey, group);
    }
    timer_fire_within(group->tick, TICK_MS);
}

void kafka_group_set_topics(struct kafka_group *group, struct string_list topics)
{
    bool is_same = topics.count == group->options.topics.count;
    for (size_t i = 0; is_same && i < topics.count; i++)
        is_same = strcmp(topics.items[i], group->options.topics.items[i]) == 0;
    if (is_same)
        return;
    /* The old list stays, since a survey may be reading it. */
    group->options.topics =
        (struct string_list){ARENA_NEW(&group->later_topics, const char *, topics.count), topics.count};
    for (size_t i = 0; i < topics.count; i++)
        group->options.topics.items[i] = arena_copy(&group->later_topics, text_from(topics.items[i])).data;
    group->survey.due_ms = 0;
    update_subscription(group, NULL);
}

struct kafka_group *kafka_group_new(const struct kafka_settings *settings,
                                    const struct kafka_group_options *options, struct event_base *base,
                                    const struct kafka_group_events *events, void *context,
                                    struct error *error)
{
    /* A dead instance's partitions wait out its session, so that is the shortest that brokers allow by
     * default. */
    /* clang-format off */
    const char *const defaults[] = {
        "group.id", options->id,
        "partition.assignment.strategy", "roundrobin",
        "session.timeout.ms", "6000",
        "heartbeat.interval.ms", "500",
        /* Look-ups go to the broker that was used last, even a silent one, until this ends its connection. */
        "socket.timeout.ms", "10000",
        "topic.metadata.refresh.interval.ms", "3000",
        NULL};
    /* clang-format on */
    struct kafka_group *group = g_new(struct kafka_group, 1);
    *group = (struct kafka_group){
        .settings = settings, .options = *options, .events = events, .context = context, .base = base};
    rd_kafka_conf_t *conf = kafka_configure(settings, RD_KAFKA_CONSUMER, defaults);
    g_autofree char *interval = kafka_read_property(conf, "topic.metadata.refresh.interval.ms");
    group->survey.interval_ms = g_ascii_strtoll(interval, NULL, 10);
    if (group->survey.interval_ms <= 0)
        group->survey.interval_ms = SURVEY_INTERVAL_MS;
    struct member self = roster_introduce(settings);
    self.note.rules = options->rules;
    g_autofree char *client_id = roster_client_id(settings, &self);
    rd_kafka_conf_set(conf, "client.id", client_id, NULL, 0);
    rd_kafka_conf_set_opaque(conf, group);
    rd_kafka_conf_set_rebalance_cb(conf, on_rebalance);
    rd_kafka_conf_set_offset_commit_cb(conf, on_commit);
    rd_kafka_conf_set_error_cb(conf, on_error);
    group->client = kafka_open(RD_KAFKA_CONSUMER, conf, error);
    if (!group->client) {
        g_free(group);
        return NULL;
    }
    rd_kafka_poll_set_consumer(group->client);
    group->queue = rd_kafka_queue_get_consumer(group->client);
    group->wakeup = kafka_wakeup_new(base, group->queue, serve, group);
    group->holdings = string_table_new(NULL);
    group->refused = string_table_new(NULL);
    group->settled_ms = clock_monotonic_ms();
    group->commit_timer = timer_new(base, send_commits, group);
    group->tick = timer_new(base, on_tick, group);
    timer_fire_within(group->tick, 0);
    group->subscription = g_hash_table_new(g_str_hash, g_str_equal);
    update_subscription(group, NULL);
    if (!options->alone)
        group->members =
            members_new(base, &(struct members_options){
                                  options->part,
                                  {.settings = settings, .client = group->client, .group_id = options->id},
                                  self,
                                  options->store,
                                  on_decided,
                                  group});
    return group;
}

static bool poll_until(struct kafka_group *group, int64_t deadline_ms)
{
    rd_kafka_message_t *event = rd_kafka_consumer_poll(group->client, 5);
    if (event)
        rd_kafka_message_destroy(event);
    return group->is_reachable && clock_monotonic_ms() < deadline_ms;
}

static void leave(struct kafka_group *group, int64_t deadline_ms)
{
    group->is_leaving = true;
    group->is_rejoining = false; /* the last offsets are worth a try */
    /* Twice: the commit under way may predate the last offsets. */
    for (int round = 0; round < 2; round++) {
        send_commits(group);
        while (group->commits_under_way > 0 && poll_until(group, deadline_ms)) {
        }
    }
    rd_kafka_error_destroy(rd_kafka_consumer_close_queue(group->client, group->queue));
    while (!rd_kafka_consumer_closed(group->client) && poll_until(group, deadline_ms)) {
    }
}

void kafka_group_free(struct kafka_group *group, int64_t deadline_ms)
{
    if (!group)
        return;
    /* Leaving spares the others the session timeout, so it gets a moment even when the deadline has passed.
     */
    int64_t now_ms = clock_monotonic_ms();
    leave(group, now_ms + CLAMP(deadline_ms - now_ms, GOODBYE_MS / 10, GOODBYE_MS));
    group->rebalance++;
    g_hash_table_foreach_remove(group->holdings, drop_if_gone, group);
    members_free(group->members);
    background_join(group->survey.job);
    g_clear_pointer(&group->survey.partitions, rd_kafka_topic_partition_list_destroy);
    kafka_wakeup_free(group->wakeup);
    rd_kafka_queue_destroy(group->queue);
    rd_kafka_destroy_flags(group->client, RD_KAFKA_DESTROY_F_NO_CONSUMER_CLOSE);
    timer_free(group->tick);
    timer_free(group->commit_timer);
    g_hash_table_destroy(group->holdings);
    g_hash_table_destroy(group->refused);
    g_hash_table_destroy(group->subscription);
    arena_free(&group->later_topics);
    g_free(group);
}

struct members *kafka_group_members(const struct kafka_group *group)
{
    return group->members;
}

bool kafka_group_is_ready(const struct kafka_group *group)
{
    return group->is_ready;
}

bool kafka_group_is_complete(const struct kafka_group *group)
{
    return group->is_complete;
}

void kafka_group_commit(struct kafka_group *group, const char *topic, int32_t partition, int64_t next_offset,
                        const char *metadata)
{
    struct holding *holding = find_holding(group, topic, partition);
    if (!holding)
        return;
    holding->changes++;
    holding->wanted_offset = next_offset;
    g_free(holding->metadata);
    holding->metadata = g_strdup(metadata);
    timer_fire_within(group->commit_timer, COMMIT_INTERVAL_MS);
}

rd_kafka_t *kafka_group_client(const struct kafka_group *group)
{
    return group->client;
}
