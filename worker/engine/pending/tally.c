#include "worker/engine/pending/tally.h"

#include "common/json/output.h"
#include "common/log.h"
#include "common/metrics.h"

METRIC(effects_metric, METRIC_COUNTER, "invalidate_effects_total",
       "Keys, hash fields and sweeps that messages asked for, by rule. Dry runs count only this.", "rule");
METRIC(sent_metric, METRIC_COUNTER, "invalidate_keys_sent_total",
       "Deletes that Redis acknowledged, by rule, for the first and the second pass. An ambiguous value "
       "counts once.",
       "rule", "pass");
METRIC(further_metric, METRIC_COUNTER, "invalidate_further_readings_total",
       "Extra deletes sent because a value was ambiguous. Give column types to avoid them.", "rule", "pass");
METRIC(found_metric, METRIC_COUNTER, "invalidate_keys_found_total",
       "Deletes that removed a key. On the second pass, the key had been refilled since the first.", "rule",
       "pass");
METRIC(left_metric, METRIC_COUNTER, "invalidate_sweep_left_keys_total",
       "Keys that a sweep skipped because they may not belong to the rule. Any that do are stale.", "rule");

enum { MISSES_BEFORE_WARNING = 100 };

struct tallies tallies_make(struct arena *arena)
{
    GTree *by_name = ARENA_ADOPT(arena, g_tree_new((GCompareFunc)strcmp), g_tree_destroy);
    return (struct tallies){by_name, arena};
}

/* Tallies are allocated in pairs. The second counts a key that it finds as the first does. */
static void add_further(struct rule_tally *pair)
{
    pair[1] = pair[0];
    pair[1].sent[0] = metric_series(&further_metric, pair->name, "first");
    pair[1].sent[1] = metric_series(&further_metric, pair->name, "second");
    pair[1].is_trusted = true;
    pair[1].further = NULL;
    pair[0].further = &pair[1];
}

struct rule_tally *tallies_get(struct tallies *tallies, const char *rule_name)
{
    struct rule_tally *tally = g_tree_lookup(tallies->by_name, rule_name);
    if (tally)
        return tally;
    tally = ARENA_NEW(tallies->arena, struct rule_tally, 2);
    *tally = (struct rule_tally){
        .name = arena_copy(tallies->arena, text_from(rule_name)).data,
        .effects = metric_series(&effects_metric, rule_name),
        .left = metric_series(&left_metric, rule_name),
        .sent = {metric_series(&sent_metric, rule_name, "first"),
                 metric_series(&sent_metric, rule_name, "second")},
        .found = {metric_series(&found_metric, rule_name, "first"),
                  metric_series(&found_metric, rule_name, "second")},
    };
    add_further(tally);
    g_tree_insert(tallies->by_name, (char *)tally->name, tally);
    return tally;
}

cJSON *tallies_describe(const struct tallies *tallies)
{
    cJSON *list = cJSON_CreateArray();
    for (GTreeNode *node = g_tree_node_first(tallies->by_name); node; node = g_tree_node_next(node)) {
        const struct rule_tally *tally = g_tree_node_value(node);
        cJSON *entry = json_append_object(list);
        cJSON_AddStringToObject(entry, "rule", tally->name);
        cJSON_AddNumberToObject(entry, "effects", series_value(tally->effects));
        cJSON_AddNumberToObject(entry, "keys_sent", series_value(tally->sent[0]));
        cJSON_AddNumberToObject(entry, "keys_found", series_value(tally->found[0]));
    }
    return list;
}

struct rule_tally *tally_new_part(const struct rule_tally *rule,
                                  void (*counted)(void *context, const struct deletes *deletes),
                                  void *context, struct arena *arena)
{
    struct rule_tally *part = ARENA_NEW(arena, struct rule_tally, 2);
    *part = *rule;
    part->counted = counted;
    part->context = context;
    add_further(part);
    return part;
}

void tally_count_effect(struct rule_tally *tally)
{
    series_add(tally->effects, 1);
}

void tally_count_deletes(const struct delete_op *op, int64_t found)
{
    struct rule_tally *tally = op->tally;
    series_add(tally->sent[op->stage == OP_SECOND], (double)op->count);
    if (tally->counted)
        tally->counted(tally->context,
                       &(struct deletes){op->target.key, tally->further && !op->is_swept ? op->count : 0,
                                         found, op->stage == OP_SECOND});
    if (found > 0) {
        series_add(tally->found[op->stage == OP_SECOND], (double)found);
        tally->is_trusted = true;
    } else if (!tally->is_trusted && series_value(tally->sent[0]) >= MISSES_BEFORE_WARNING) {
        log_warning("invalidate: rule %s has never found a key in %.0f deletes, such as \"%.*s\"; compare "
                    "that with the keys that the application uses",
                    tally->name, series_value(tally->sent[0]), TEXT_FORMAT(op->target.key));
        tally->is_trusted = true;
    }
}

void tally_count_prefix(const struct delete_op *op)
{
    const struct rule_tally *tally = op->tally;
    if (tally->counted && tally->further)
        tally->counted(tally->context, &(struct deletes){op->target.key, 1, 0, op->stage == OP_SECOND});
}

void tally_count_left_key(struct rule_tally *tally)
{
    series_add(tally->left, 1);
}

double tally_total_left_keys(void)
{
    return metric_total(&left_metric);
}

double tally_total_effects(void)
{
    return metric_total(&effects_metric);
}

double tally_total_found(void)
{
    return metric_total(&found_metric);
}
