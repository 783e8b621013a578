#pragma once

#include "worker/rules/decoder.h"
#include "worker/rules/table_sweeps.h"

/* Keeps the foreign keys up to date for a decoder, and adds the effects of its events' cascades. */
struct cascade_tracker;

/* The arguments must outlive it. */
struct cascade_tracker *cascade_tracker_new(const struct rule_settings *rules, struct catalog_cache *catalog,
                                            struct table_sweeps *sweeps);
/* NULL is allowed. */
void cascade_tracker_free(struct cascade_tracker *tracker);

/* Earlier changes may be waiting for the foreign keys, so DDL that removes one must wait too. Returns why, or
 * CATALOG_SETTLED if the event need not. */
enum catalog_state cascade_tracker_holds_back(struct cascade_tracker *tracker,
                                              const struct change_event *event, int64_t now_ms,
                                              struct error *error);

/* Call it after the event's own effects, with their result. Returns the message's. */
enum decode_result cascade_tracker_take(struct cascade_tracker *tracker, struct rendering *rendering,
                                        const struct decoder_message *message, const struct topic *topic,
                                        enum decode_result result);

/* Whether the topic may be that of a parent. */
bool cascade_tracker_wants_topic(struct cascade_tracker *tracker, const struct topic *topic);
