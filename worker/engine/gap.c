#include "worker/engine/gap.h"

#include <inttypes.h>

#include "common/clock.h"
#include "common/log.h"
#include "common/metrics.h"

METRIC(gap_metric, METRIC_COUNTER, "invalidate_gap_messages_total",
       "Messages that Kafka's retention or compaction removed before they were read or redone, or that it "
       "holds in a damaged or oversized batch. See `on_gap`.");

METRIC(binlog_gap_metric, METRIC_COUNTER, "invalidate_binlog_gaps_total",
       "Times that the binlog could not tell which rows changed, as after a purge, a failover or a statement "
       "that "
       "was logged without its rows. The log says why. See `on_gap`.");

enum { LOG_INTERVAL_MS = 10000 };

void gap_report(const char *topic, int32_t partition, int64_t first, int64_t next, const char *damage,
                const char *consequence)
{
    g_autofree char *detail = damage ? g_strdup_printf(" (%s)", damage) : g_strdup("");
    series_add(metric_series(&gap_metric), (double)(next - first));
    log_error("invalidate: gap in %s partition %d: %s offsets %" PRId64 " to %" PRId64
              ", %s%s; their keys may be stale",
              topic, partition, damage ? "a damaged or oversized batch holds" : "Kafka no longer has", first,
              next - 1, consequence, detail);
}

void gap_report_compacted(const char *topic, int32_t partition, int64_t first, int64_t next, int64_t count,
                          const char *consequence)
{
    series_add(metric_series(&gap_metric), (double)MIN(count, next - first));
    log_error("invalidate: gap in %s partition %d: compaction removed messages among offsets %" PRId64
              " to %" PRId64 ", %s; their keys may be stale",
              topic, partition, first, next - 1, consequence);
}

void gap_report_unmeasured(const char *topic, int32_t partition, const char *cause)
{
    log_warning("invalidate: changes in %s may have been missed, because %s",
                place_in_words(topic, partition, -1).text, cause);
}

double gap_total(void)
{
    return metric_total(&gap_metric);
}

void gap_report_in_binlog(struct text database, struct text table, const char *cause)
{
    static unsigned last_report;
    static int64_t quiet_until_ms;
    series_add(metric_series(&binlog_gap_metric), 1);
    unsigned report = g_str_hash(cause) + text_key_hash(&table);
    if (report == last_report && clock_monotonic_ms() < quiet_until_ms)
        return;
    last_report = report;
    quiet_until_ms = clock_monotonic_ms() + LOG_INTERVAL_MS;
    log_error("invalidate: gap in the binlog: %s; the keys of %.*s%s%.*s may be stale", cause,
              TEXT_FORMAT(database), table.size > 0 ? "." : "every rule", TEXT_FORMAT(table));
}

double gap_total_in_binlog(void)
{
    return metric_total(&binlog_gap_metric);
}
