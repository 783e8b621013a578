#pragma once

#include "worker/changes/change.h"
#include "worker/changes/table_types.h"
#include "worker/rules/catalog_cache.h"
#include "worker/rules/rule.h"

/* What has been worked out for each table seen, so that a message costs the same however many rules and
 * shards there are. */

struct planned_rule {
    const struct rule *rule;
    struct column_type *types; /* for each of the rule's columns */
    uint64_t open_columns;     /* those whose type neither the rule nor the message settles */
    uint32_t *former_kinds; /* for each column, a bit for the column_kind that unread rows had, if another */
};

struct table_plan {
    struct text database, table;
    struct planned_rule *rules; /* those that match */
    size_t rule_count;
    unsigned notices_logged; /* a bit for each enum notice */
    uint64_t learned_serial; /* of the message types that were last passed to definitions_learn */
    int64_t former_until_ms; /* the DDL that ended the former kinds was logged by then */
    struct table_plan *next; /* the plan that was made after it */

    /* Private: what the types were worked out from. */
    bool has_types, needs_catalog;
    uint64_t message_serial;
    unsigned catalog_version;
    struct catalog_entry *catalog_entry;
};

struct plans;

/* `catalog` may be NULL. It starts on the tables that the rules name without wildcards. */
struct plans *plans_new(const struct rule_settings *settings, struct catalog_cache *catalog);
void plans_free(struct plans *plans);

bool plans_have_catalog(const struct plans *plans);

/* The plan lasts until the next call. */
struct table_plan *plans_find(struct plans *plans, struct text database, struct text table);

/* The oldest plan, or NULL. All last until the next call of plans_find. */
const struct table_plan *plans_first(const struct plans *plans);

/* Brings the plan's types up to date for a message with these, which may be NULL. */
enum catalog_state plans_set_types(struct plans *plans, struct table_plan *plan,
                                   const struct message_types *types, int64_t now_ms);

/* Takes the `former_types` of a gap. */
void plan_note_former_types(struct table_plan *plan, const struct change_event *gap);

void plan_explain_wait(const struct table_plan *plan, struct error *error);

/* As catalog_cache_recheck. */
bool plans_recheck_types(struct plans *plans, struct table_plan *plan, int64_t now_ms);
void plans_forget_types(struct plans *plans, struct table_plan *plan);
/* As catalog_cache_peek. */
const struct table_types *plan_catalog_types(struct table_plan *plan, int64_t now_ms);
/* For when DDL may have gone unseen. */
void plans_refresh(struct plans *plans);
/* The same, where the next sweep must wait for the types of today. */
void plans_forget_all_types(struct plans *plans);
