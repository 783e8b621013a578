/* Takes the place of common/kafka/group.c. A member hears of a rebalance late, and not at all while it is
 * frozen or cut off, so it may go on with a partition that has another owner. Kafka then refuses its commits.
 */
#include "common/kafka/group.h"

#include "common/timer.h"
#include "tests/simulation/kafka/topic.h"

enum { MOST_MEMBERS = 16, HEARTBEAT_MS = 200, SESSION_MS = 1500 };

struct kafka_group {
    const struct kafka_group_events *events;
    void *context;
    struct timer *heartbeat;
    int member; /* its index */
    unsigned generation;
    struct holding {
        bool is_held;
        unsigned tenure;
        void *state;
        int64_t offset;
        const char *metadata; /* NULL unless that is to be committed */
    } holdings[PARTITIONS];
};

static int64_t heard_ms[MOST_MEMBERS]; /* 0 for no member */
static bool is_taken[MOST_MEMBERS];
static int owners[PARTITIONS];
static unsigned generation, tenures[PARTITIONS];
static void (*note_commit)(int partition);

void group_begin(void (*on_commit)(int partition))
{
    memset(heard_ms, 0, sizeof heard_ms);
    note_commit = on_commit;
}

void group_rebalance(void)
{
    int members[MOST_MEMBERS], count = 0;
    for (int i = 0; i < MOST_MEMBERS; i++) {
        if (heard_ms[i] != 0)
            members[count++] = i;
    }
    for (size_t i = 0; i < PARTITIONS; i++) {
        int owner = count > 0 ? members[pick(count)] : -1;
        tenures[i] += owner != owners[i];
        owners[i] = owner;
    }
    generation++;
}

static void send_commits(struct kafka_group *group)
{
    for (int i = 0; i < PARTITIONS && group->generation == generation; i++) {
        struct holding *holding = &group->holdings[i];
        if (!holding->metadata)
            continue;
        trace("commits %d:%" G_GINT64_FORMAT " %s", i, holding->offset, holding->metadata);
        partition_logs[i].committed = holding->offset;
        partition_logs[i].metadata = g_steal_pointer(&holding->metadata);
        if (note_commit)
            note_commit(i);
    }
}

static void hold(struct kafka_group *group, int partition, bool is_held)
{
    struct holding *holding = &group->holdings[partition];
    if (holding->is_held == is_held)
        return;
    trace("%s partition %d", is_held ? "gets" : "gives up", partition);
    if (!is_held)
        group->events->revoked(group->context, holding->state);
    *holding = (struct holding){.is_held = is_held, .tenure = tenures[partition]};
    if (is_held)
        holding->state = group->events->assigned(group->context, TOPIC, partition);
}

static void beat(void *context)
{
    struct kafka_group *group = context;
    timer_fire_within(group->heartbeat, pick_between(1, 2 * HEARTBEAT_MS));
    if (!can_reach(SERVER_KAFKA))
        return;
    bool has_changed = heard_ms[group->member] == 0;
    heard_ms[group->member] = time_now_ms;
    for (size_t i = 0; i < MOST_MEMBERS; i++) {
        bool has_lapsed = heard_ms[i] != 0 && time_now_ms - heard_ms[i] > SESSION_MS;
        heard_ms[i] = has_lapsed ? 0 : heard_ms[i];
        has_changed |= has_lapsed;
    }
    if (has_changed)
        group_rebalance();
    send_commits(group);
    if (group->generation == generation)
        return;
    group->generation = generation;
    for (int i = 0; i < PARTITIONS; i++) {
        if (group->holdings[i].tenure !=
            tenures[i]) /* it has lost the partition, even if it now has it back */
            hold(group, i, false);
        hold(group, i, owners[i] == group->member);
    }
    if (group->events->rebalanced)
        group->events->rebalanced(group->context);
}

struct kafka_group *kafka_group_new(const struct kafka_settings *settings,
                                    const struct kafka_group_options *options, struct event_base *base,
                                    const struct kafka_group_events *events, void *context,
                                    struct error *error)
{
    (void)settings, (void)options, (void)error;
    struct kafka_group *group = g_new(struct kafka_group, 1);
    *group =
        (struct kafka_group){.events = events, .context = context, .heartbeat = timer_new(base, beat, group)};
    /* A killed member's place may be taken only if there is no other. */
    while (group->member < MOST_MEMBERS && (is_taken[group->member] || heard_ms[group->member] != 0))
        group->member++;
    while (group->member == MOST_MEMBERS || is_taken[group->member])
        group->member = pick(MOST_MEMBERS);
    is_taken[group->member] = true;
    heard_ms[group->member] = 0;
    timer_fire_within(group->heartbeat, pick(50));
    return group;
}

void kafka_group_free(struct kafka_group *group, int64_t deadline_ms)
{
    (void)deadline_ms;
    if (can_reach(SERVER_KAFKA)) {
        send_commits(group);
        heard_ms[group->member] = 0;
        group_rebalance();
    }
    for (int i = 0; i < PARTITIONS; i++)
        hold(group, i, false);
    is_taken[group->member] = false;
    timer_free(group->heartbeat);
    g_free(group);
}

void kafka_group_commit(struct kafka_group *group, const char *topic, int32_t partition, int64_t next_offset,
                        const char *metadata)
{
    (void)topic;
    group->holdings[partition].offset = next_offset;
    group->holdings[partition].metadata = arena_copy(&schedule_arena, text_from(metadata)).data;
}

struct members *kafka_group_members(const struct kafka_group *group)
{
    (void)group;
    return NULL;
}

bool kafka_group_is_ready(const struct kafka_group *group)
{
    return group->generation != 0;
}

bool kafka_group_is_complete(const struct kafka_group *group)
{
    return group->generation != 0;
}

rd_kafka_t *kafka_group_client(const struct kafka_group *group)
{
    (void)group;
    return NULL;
}
