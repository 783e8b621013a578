#include "worker/sources/kafka/gap.h"

#include <inttypes.h>

#include "common/log.h"
#include "common/metrics.h"

METRIC(gap_metric, METRIC_COUNTER, "invalidate_gap_messages_total",
       "Messages that Kafka's retention removed before they were read or redone, or that it holds in a "
       "damaged or oversized batch. See `on_gap`.");

static void report(const char *topic, int32_t partition, int64_t first, int64_t next, const char *loss,
                   const char *consequence)
{
    series_add(metric_series(&gap_metric), (double)(next - first));
    log_error("invalidate: gap in %s partition %d: %s offsets %" PRId64 " to %" PRId64
              ", %s; their keys may be stale",
              topic, partition, loss, first, next - 1, consequence);
}

void gap_report(const char *topic, int32_t partition, int64_t first, int64_t next, const char *consequence)
{
    report(topic, partition, first, next, "Kafka no longer has", consequence);
}

void gap_report_stop(const char *topic, int32_t partition, const struct kafka_stop *stop,
                     const char *consequence)
{
    if (stop->cause == KAFKA_STOP_REMOVED) {
        gap_report(topic, partition, stop->offset, stop->next_offset, consequence);
        return;
    }
    g_autofree char *explained = g_strdup_printf("%s (%s)", consequence, stop->reason);
    report(topic, partition, stop->offset, stop->next_offset, "a damaged or oversized batch holds",
           explained);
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
