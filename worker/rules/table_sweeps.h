#pragma once

#include "worker/rules/decoder.h"
#include "worker/rules/notices.h"
#include "worker/rules/rendering.h"
#include "worker/rules/topics.h"

/* Decides which rules to sweep when changes name no rows: for DDL, for a statement, and for a gap. Where the
 * rows are still there, the sweep is paced. */
struct table_sweeps;

/* The arguments must outlive the result. */
struct table_sweeps *table_sweeps_new(const struct rule_settings *settings, struct plans *plans,
                                      const struct notices *notices);
void table_sweeps_free(struct table_sweeps *sweeps);

/* From an event with rows, once its plan has its types. */
void table_sweeps_learn(struct table_sweeps *sweeps, struct table_plan *plan,
                        const struct change_event *event);
/* For when DDL may have gone unseen, as to another instance. */
void table_sweeps_distrust_columns(struct table_sweeps *sweeps);
/* See decoder_forget_types. */
void table_sweeps_forget_types(struct table_sweeps *sweeps);

/* A paced sweep that can't be made is no fault of a message, so it makes no dead letter. */
void table_sweeps_add_paced(struct rendering *rendering, const struct rule *rule,
                            const struct swept_table *table);

/* Once the DDL will not come again, since it makes the tables' types unknown. */
void table_sweeps_apply_ddl(struct table_sweeps *sweeps, const struct change_event *event, int64_t now_ms);

/* These add to the rendering of such an event. */
enum decode_result table_sweeps_add_for_ddl(struct table_sweeps *sweeps, struct rendering *rendering);
enum decode_result table_sweeps_add_for_statement(struct table_sweeps *sweeps, struct rendering *rendering);
/* Its rendering has an empty event. If that names a table, the topic doesn't matter. */
enum decode_result table_sweeps_add_for_gap(struct table_sweeps *sweeps, struct rendering *rendering,
                                            const struct topic *topic);
