#pragma once

#include "common/kafka/settings.h"
#include "worker/engine/dispatcher.h"
#include "worker/sources/source.h"

/* Reads stretches of partitions again and carries out their deletes, beside the live reading and without
 * holding it up. Jobs for one partition that come together share one reading. What Kafka no longer has is
 * a gap, and its sweep is part of the job. */

/* `client` is for look-ups, and must outlive the result. */
struct redo *redo_new(struct event_base *base, const struct configuration *configuration, rd_kafka_t *client,
                      struct dispatcher *dispatcher);
/* Cancels the jobs that are left. */
void redo_free(struct redo *redo);

struct redo_job *redo_start(struct redo *redo, const struct redo_request *request);
/* After either, `done` is not called and the job may not be used. A disowned job is still carried out. */
void redo_cancel(struct redo_job *job);
void redo_disown(struct redo_job *job);

void redo_hold(struct redo *redo, bool held);
size_t redo_pending(const struct redo *redo);
double redo_total_messages(void);
