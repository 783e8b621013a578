#include "worker/sources/kafka/gap.h"

#include <inttypes.h>

#include "common/log.h"
#include "common/metrics.h"

METRIC(gap_metric, METRIC_COUNTER, "invalidate_gap_messages_total",
       "Messages that Kafka's retention removed before they were read or redone, or that it holds in a "
       "damaged or oversized batch. See `on_gap`.");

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

void gap_report_unmeasured(const char *topic, int32_t partition, const char *cause)
{
    log_warning("invalidate: changes in %s partition %d may have been missed, because %s", topic, partition,
                cause);
}

double gap_total(void)
{
    return metric_total(&gap_metric);
}
