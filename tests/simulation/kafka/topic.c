#include "tests/simulation/kafka/topic.h"

#include "common/clock.h"
#include "common/kafka/offsets.h"

struct partition_log partition_logs[PARTITIONS];

static void empty(struct partition_log *log)
{
    log->oldest = log->end = 0;
    log->committed = KAFKA_NO_COMMIT;
    log->metadata = "";
}

void topic_begin(void (*on_commit)(int partition))
{
    for (size_t i = 0; i < PARTITIONS; i++)
        empty(&partition_logs[i]);
    group_begin(on_commit);
}

void topic_produce(int partition, int number, struct text value)
{
    struct partition_log *log = &partition_logs[partition];
    g_assert(log->end + 2 <= MOST_OFFSETS);
    trace("message %d is at %d:%" G_GINT64_FORMAT, number, partition, log->end);
    log->entries[log->end++] =
        (struct log_entry){number, value, clock_wall_ms() - (chance(10) ? pick(20000) : 0)};
    if (chance(10))
        log->entries[log->end++] = (struct log_entry){.number = NO_MESSAGE};
    fetchers_notify(false);
}

static void lose_between(const struct partition_log *log, int64_t from, int64_t until, void (*lose)(int))
{
    for (int64_t offset = from; lose && offset < until; offset++) {
        if (log->entries[offset].number != NO_MESSAGE)
            lose(log->entries[offset].number);
    }
}

void topic_cut_short(int partition, void (*lose)(int number))
{
    struct partition_log *log = &partition_logs[partition];
    int64_t end = log->end - pick_between(1, 5);
    end = MAX(end, log->oldest);
    trace("partition %d is cut from %" G_GINT64_FORMAT " to %" G_GINT64_FORMAT, partition, log->end, end);
    lose_between(log, end, log->end, lose);
    log->end = end;
    fetchers_notify(true);
}

void topic_recreate(void)
{
    trace("the topic is re-created");
    for (size_t i = 0; i < PARTITIONS; i++)
        empty(&partition_logs[i]);
    fetchers_notify(true);
}

void topic_replace_unseen(void (*refill)(void))
{
    trace("the topic is replaced between two fetches");
    int64_t ends[PARTITIONS];
    for (size_t i = 0; i < PARTITIONS; i++) {
        ends[i] = partition_logs[i].end;
        empty(&partition_logs[i]);
    }
    for (size_t i = 0; i < PARTITIONS; i++) {
        for (int tries = 0; tries < MOST_OFFSETS && partition_logs[i].end < ends[i]; tries++)
            refill();
    }
}

void topic_expire(int partition, int64_t at_most_until, void (*lose)(int number))
{
    struct partition_log *log = &partition_logs[partition];
    int64_t oldest = log->oldest + pick((int)(MIN(at_most_until, log->end) - log->oldest) + 1);
    trace("partition %d now begins at %" G_GINT64_FORMAT, partition, oldest);
    lose_between(log, log->oldest, oldest, lose);
    log->oldest = oldest;
}
