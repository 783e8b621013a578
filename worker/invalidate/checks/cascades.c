#include "worker/invalidate/checks/cascades.h"

#include "worker/rules/cascade_rendering.h"

/* The dearest way in which a change of some parent reaches a rule's keys. */
struct worst_cascade {
    const struct mysql_table *parent; /* NULL if there is none */
    const struct rule_target *target;
    enum cascade_cost cost;
    const struct rule_target *unswept; /* one that needs a sweep, and can't have it */
};

bool cascades_are_idle(const struct table_link *links)
{
    for (const struct table_link *link = links; link; link = link->sibling) {
        const struct mysql_column *column =
            mysql_table_find_column(&link->parent->table, link->key->parent_columns.items[0]);
        if (link->key->acts_on_delete || link->key->parent_columns.count > 1 || !column ||
            !column->is_auto_increment)
            return false;
    }
    return true;
}

static void weigh(struct worst_cascade *worst, const struct mysql_table *parent,
                  const struct cascade *cascade, const struct rule *rule, bool may_sweep)
{
    for (const struct rule_target *target = rule->targets; target < rule->targets + rule->target_count;
         target++) {
        enum cascade_cost cost = cascade_cost_of(cascade, rule, target);
        if (!worst->parent || cost > worst->cost)
            *worst = (struct worst_cascade){parent, target, cost, worst->unswept};
        const struct template_part *start = &target->key.parts[0];
        bool has_start = start->kind == PART_LITERAL || start->kind == PART_DATABASE ||
                         start->kind == PART_TABLE ||
                         (cost == CASCADE_NARROWED && cascade_find_column(cascade, start->text));
        if (cost != CASCADE_EXACT && !(may_sweep && has_start))
            worst->unswept = target;
    }
}

static void report(const struct rule *rule, const struct worst_cascade *worst, const char *change,
                   struct findings *findings)
{
    static const char *const costs[] = {
        [CASCADE_EXACT] = "deletes just the keys that its values name, such as",
        [CASCADE_NARROWED] = "costs a paced sweep for its values in",
        [CASCADE_SPARING] = "costs a paced sweep, which asks MySQL about each key of",
        [CASCADE_WHOLE] = "costs a paced sweep that deletes every key of",
    };
    if (worst->unswept)
        findings_warn(
            findings,
            "start the template with literal text, and leave `on_gap` and `on_truncate` at `sweep`; or "
            "change the child rows first, and set `allow_cascades: true`",
            "rule %s: %s cascades from %s.%s, and the keys of \"%s\" stay, since they can't be swept",
            rule->name, change, worst->parent->database, worst->parent->name, worst->unswept->key.source);
    else if (worst->parent)
        findings_note(findings, "rule %s: %s cascades from %s.%s, and %s \"%s\"", rule->name, change,
                      worst->parent->database, worst->parent->name, costs[worst->cost],
                      worst->target->key.source);
}

static void check_rule(const struct rule_settings *settings, const struct rule *rule,
                       const struct foreign_keys *keys, enum change_operation operation,
                       struct findings *findings)
{
    struct worst_cascade worst = {0};
    g_autoptr(GArray) cascades = g_array_new(false, false, sizeof(struct cascade));
    for (unsigned i = 0; i < keys->parents->len; i++) {
        AUTO_ARENA(arena);
        const struct table_link *links = keys->parents->pdata[i];
        if (cascades_are_idle(links))
            continue;
        cascade_follow(keys, links, &(struct change_event){.operation = operation}, NULL,
                       g_array_set_size(cascades, 0), &arena);
        for (unsigned j = 0; j < cascades->len; j++) {
            const struct cascade *cascade = &g_array_index(cascades, struct cascade, j);
            if (cascade_concerns_rule(cascade, rule))
                weigh(&worst, &links->parent->table, cascade, rule,
                      settings->on_gap == ON_GAP_SWEEP && rule->on_truncate != ON_TRUNCATE_REPORT);
        }
    }
    report(rule, &worst, operation == CHANGE_DELETE ? "a delete" : "an update of a referenced column",
           findings);
}

void cascades_check(const struct rule_settings *settings, const struct foreign_keys *keys,
                    struct findings *findings)
{
    for (size_t i = 0; i < settings->rules.count; i++) {
        check_rule(settings, rules_at(settings, i), keys, CHANGE_DELETE, findings);
        check_rule(settings, rules_at(settings, i), keys, CHANGE_UPDATE, findings);
    }
}

void cascades_check_account(const struct foreign_keys *keys, const struct mysql_settings *account,
                            struct findings *findings)
{
    const char *user = account->url.user ? account->url.user : "mysql";
    if (keys->refusal)
        findings_warn(findings, "fix that, or set `allow_cascades: true` on the rules",
                      "MySQL doesn't list its foreign keys to %s, so cascades may leave keys stale: %s", user,
                      keys->refusal);
    for (unsigned i = 0; i < keys->parents->len; i++) {
        const struct table_link *link = keys->parents->pdata[i];
        if (!link->parent->is_hidden || link->parent->is_missing)
            continue;
        g_autoptr(GString) advice = g_string_new(NULL);
        sql_append(advice,
                   "grant the account SELECT ON %n.%n, as `cachewarden setup-sql` now does, and check again "
                   "for that table's own parents",
                   link->key->parent_database, link->key->parent_table);
        findings_warn(findings, advice->str,
                      "the foreign key %s cascades from %s.%s, which the account %s may not see, so keys of "
                      "%s.%s can stay",
                      link->key->name, link->key->parent_database, link->key->parent_table, user,
                      link->child->table.database, link->child->table.name);
    }
}
