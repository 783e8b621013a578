#include "worker/invalidate/checks/feeds.h"

#include "common/sql/name.h"
#include "worker/invalidate/checks/cascades.h"
#include "worker/rules/topics.h"

/* From the best to the worst. */
enum verdict { FED, FED_LATER, UNSEEN, UNSEEN_BUT_ELSEWHERE, UNFED };

struct judgement {
    enum verdict verdict;
    const char *table;
    const char *topic; /* that has its changes, or would; NULL if none is known */
};

struct feed_check {
    const struct topic_survey *survey;
    const struct rule_settings *settings;
    const struct mysql_table_names *tables;
    struct findings *findings;
    GPtrArray *prefixes;    /* Debezium's, whose topics are named prefix.database.table */
    const char *open_topic; /* one that is read, and may hold any table's rows */
    const struct kafka_matcher *subscription;
    struct arena arena;
};

/* The ways in which producers end the name of a table's own topic, as patterns. */
struct endings {
    struct text patterns[3];
};

/* The database and the table may be patterns too. */
static struct endings endings_of(const char *database, const char *table, struct arena *arena)
{
    database = topic_survey_spell(database, arena) + 1;
    table = topic_survey_spell(table, arena) + 1;
    return (struct endings){{text_from(arena_format(arena, "*.%s.%s", database, table)),
                             text_from(arena_format(arena, "*.%s_%s", database, table)),
                             text_from(arena_format(arena, "*_%s_%s", database, table))}};
}

static bool is_named_for(const struct surveyed_topic *topic, struct endings endings)
{
    for (size_t i = 0; i < G_N_ELEMENTS(endings.patterns); i++) {
        if (name_matches(endings.patterns[i], text_from(topic->spelling)))
            return true;
    }
    return false;
}

/* What comes before database.table, or NULL. */
static char *prefix_of(const char *topic)
{
    const char *last = strrchr(topic, '.');
    const char *dot = last ? memrchr(topic, '.', (size_t)(last - topic)) : NULL;
    return dot ? g_strndup(topic, (size_t)(dot - topic)) : NULL;
}

/* For a topic with no rows to show. Without MySQL's list, any name within a rule's database counts. */
static bool is_named_for_a_table(const struct feed_check *inquiry, const struct surveyed_topic *topic)
{
    g_autofree char *prefix = prefix_of(topic->name);
    if (!prefix)
        return false;
    g_auto(GStrv) parts = g_strsplit(topic->name + strlen(prefix) + 1, ".", 2);
    for (size_t i = 0; inquiry->tables && i < inquiry->tables->count; i++) {
        if (g_ascii_strcasecmp(inquiry->tables->names[i], parts[1]) == 0 &&
            g_ascii_strcasecmp(inquiry->tables->databases[i], parts[0]) == 0)
            return true;
    }
    for (size_t i = 0; !inquiry->tables && i < inquiry->settings->rules.count; i++) {
        if (name_equal(rules_at(inquiry->settings, i)->pattern.database, text_from(parts[0])))
            return true;
    }
    return false;
}

static bool holds_one_table(struct feed_check *inquiry, const struct surveyed_topic *topic)
{
    if (topic->tables->len != 1)
        return topic->tables->len == 0 && is_named_for_a_table(inquiry, topic);
    const struct seen_table *table = &g_array_index(topic->tables, struct seen_table, 0);
    return is_named_for(topic, endings_of(table->database, table->name, &inquiry->arena));
}

static void add_prefix(struct feed_check *inquiry, char *prefix)
{
    if (prefix && !g_ptr_array_find_with_equal_func(inquiry->prefixes, prefix, g_str_equal, NULL))
        g_ptr_array_add(inquiry->prefixes, prefix);
    else
        g_free(prefix);
}

static void classify(struct feed_check *inquiry, const struct surveyed_topic *topic)
{
    static const char heartbeats[] = HEARTBEAT_TOPIC_PREFIX;
    bool has_no_rows = topic->tables->len == 0;
    if (topic->failure)
        findings_fault(inquiry->findings, "allow the account to read it, or fix its brokers",
                       "the topic %s cannot be read: %s", topic->name, topic->failure);
    if (has_no_rows && topic->refusal && !topic->has_other_news)
        findings_warn(inquiry->findings,
                      "correct the producer's settings, or leave the topic out of `change_topics`",
                      "the latest messages of %s are not change events that can be read: %s", topic->name,
                      topic->refusal);
    if (topic->feed->table_text)
        return;
    if (holds_one_table(inquiry, topic))
        add_prefix(inquiry, prefix_of(topic->name));
    else if (g_str_has_prefix(topic->name, heartbeats))
        add_prefix(inquiry, g_strdup(topic->name + strlen(heartbeats)));
    else if (has_no_rows && topic->formats == 1U << MESSAGE_DEBEZIUM)
        add_prefix(inquiry, g_strdup(topic->name));                      /* its topic of schema changes */
    else if (!(has_no_rows && topic->has_other_news && !topic->formats)) /* as heartbeats are */
        inquiry->open_topic = topic->name;
}

static bool carries(const struct surveyed_topic *topic, const char *database, const char *name,
                    struct endings endings)
{
    if (topic->feed->table_text)
        return name_matches(text_from(database), topic->feed->database) &&
               name_matches(text_from(name), topic->feed->table);
    for (unsigned i = 0; i < topic->tables->len; i++) {
        const struct seen_table *table = &g_array_index(topic->tables, struct seen_table, i);
        if (name_matches(text_from(database), text_from(table->database)) &&
            name_matches(text_from(name), text_from(table->name)))
            return true;
    }
    return topic->tables->len == 0 && is_named_for(topic, endings);
}

static bool has_known_prefix(const struct feed_check *inquiry, const char *topic)
{
    g_autofree char *prefix = prefix_of(topic);
    return prefix && g_ptr_array_find_with_equal_func(inquiry->prefixes, prefix, g_str_equal, NULL);
}

/* Without MySQL's list of tables, the database and the name are the rule's patterns. */
static struct judgement judge(struct feed_check *inquiry, const char *database, const char *name)
{
    const char *table = arena_format(&inquiry->arena, "%s.%s", database, name);
    struct endings endings = endings_of(database, name, &inquiry->arena);
    const char *unread = NULL, *expected = NULL;
    for (size_t i = 0; i < inquiry->survey->count; i++) {
        const struct surveyed_topic *topic = &inquiry->survey->topics[i];
        if (topic->is_read && carries(topic, database, name, endings))
            return (struct judgement){FED, table, topic->name};
        if (!topic->is_read && is_named_for(topic, endings) &&
            (!unread || has_known_prefix(inquiry, topic->name)))
            unread = topic->name;
    }
    if (unread && has_known_prefix(inquiry, unread))
        return (struct judgement){inquiry->open_topic ? UNSEEN_BUT_ELSEWHERE : UNFED, table, unread};
    for (unsigned i = 0; i < inquiry->prefixes->len; i++) {
        expected = arena_format(&inquiry->arena, "%s.%s", (const char *)inquiry->prefixes->pdata[i], table);
        if (kafka_matcher_covers(inquiry->subscription, expected))
            return (struct judgement){FED_LATER, table, expected};
    }
    if (inquiry->open_topic)
        return (struct judgement){unread ? UNSEEN_BUT_ELSEWHERE : UNSEEN, table, unread};
    /* A pattern may cover a topic that has yet to appear, under a name that nothing here foretells. */
    bool may_appear = false;
    for (size_t i = 0; (!expected || strchr(table, '*')) && i < inquiry->settings->change_topics.count; i++)
        may_appear |= kafka_is_pattern(inquiry->settings->change_topics.items[i]);
    return (struct judgement){may_appear && !unread ? UNSEEN : UNFED, table, unread ? unread : expected};
}

static void report(struct feed_check *inquiry, const struct rule *rule, struct judgement worst, size_t alike)
{
    struct findings *findings = inquiry->findings;
    const char *tables =
        alike > 1 ? arena_format(&inquiry->arena, "%s and %zu more of its tables", worst.table, alike - 1)
                  : worst.table;
    const char *advice = worst.topic ? arena_format(&inquiry->arena, "add %s to `change_topics`", worst.topic)
                                     : "add the topic of its changes to `change_topics`";
    switch (worst.verdict) {
    case FED:
        findings_ok(findings, "rule %s is fed by %s%s", rule->name, worst.topic,
                    alike > 1 ? " and the like" : "");
        break;
    case FED_LATER:
        findings_note(findings,
                      "rule %s: there is no event of %s yet; if the connector includes it, its first "
                      "change creates %s, which will be read",
                      rule->name, tables, worst.topic);
        break;
    case UNSEEN:
        findings_note(findings,
                      "rule %s: can't tell whether a topic feeds it, since the latest messages hold no "
                      "change of %s; change a row and check again",
                      rule->name, tables);
        break;
    case UNSEEN_BUT_ELSEWHERE:
        findings_warn(findings, arena_format(&inquiry->arena, "%s; or change a row and check again", advice),
                      "rule %s: the latest messages hold no change of %s, and the topic %s is not read",
                      rule->name, tables, worst.topic);
        break;
    case UNFED:
        findings_fault(
            findings, advice,
            "rule %s: no topic in `change_topics` carries the changes of %s, so its keys are never deleted",
            rule->name, tables);
        break;
    }
}

static void check_rule(struct feed_check *inquiry, const struct rule *rule)
{
    if (!inquiry->tables) {
        report(inquiry, rule,
               judge(inquiry, arena_copy(&inquiry->arena, rule->pattern.database).data,
                     arena_copy(&inquiry->arena, rule->pattern.table).data),
               1);
        return;
    }
    struct judgement worst = {0};
    size_t alike = 0;
    for (size_t i = 0; i < inquiry->tables->count; i++) {
        const char *database = inquiry->tables->databases[i], *name = inquiry->tables->names[i];
        if (!rule_matches_table(rule, text_from(database), text_from(name)))
            continue;
        struct judgement judgement = judge(inquiry, database, name);
        if (alike == 0 || judgement.verdict > worst.verdict) {
            worst = judgement;
            alike = 0;
        }
        alike += judgement.verdict == worst.verdict;
    }
    if (alike > 0)
        report(inquiry, rule, worst, alike);
}

static void check_parent(struct feed_check *inquiry, const struct table_link *link)
{
    struct judgement judgement = judge(inquiry, link->key->parent_database, link->key->parent_table);
    if (judgement.verdict < UNSEEN || cascades_are_idle(link))
        return;
    const char *advice =
        arena_format(&inquiry->arena, "have the producer include the table, and add %s to `change_topics`",
                     judgement.topic ? judgement.topic : "its topic");
    bool is_unsure = judgement.verdict == UNSEEN;
    findings_add(inquiry->findings, is_unsure ? FINDING_NOTE : FINDING_WARNING, is_unsure ? NULL : advice,
                 "the foreign key %s of %s.%s cascades from %s, and %s", link->key->name,
                 link->child->table.database, link->child->table.name, judgement.table,
                 is_unsure ? "the latest messages don't tell whether a topic carries that table"
                           : "no topic in `change_topics` is seen to carry that table, so keys stay");
}

static void check_schema_changes(const struct feed_check *inquiry)
{
    for (size_t i = 0; i < inquiry->survey->count; i++) {
        const struct surveyed_topic *topic = &inquiry->survey->topics[i];
        if (!topic->is_read &&
            g_ptr_array_find_with_equal_func(inquiry->prefixes, topic->name, g_str_equal, NULL))
            findings_warn(inquiry->findings, "add it to `change_topics`",
                          "Debezium reports DROP, RENAME and ALTER in the topic %s, which is not read, so "
                          "they leave keys stale",
                          topic->name);
    }
    if (inquiry->survey->formats & 1U << MESSAGE_MAXWELL)
        findings_note(inquiry->findings, "Maxwell never reports a TRUNCATE; empty cached tables with DELETE");
}

void feeds_check(const struct rule_settings *settings, const struct topic_survey *survey,
                 const struct mysql_table_names *tables, const struct foreign_keys *keys,
                 struct findings *findings)
{
    struct feed_check inquiry = {.survey = survey,
                                 .settings = settings,
                                 .tables = tables,
                                 .findings = findings,
                                 .prefixes = g_ptr_array_new_with_free_func(g_free)};
    inquiry.subscription = kafka_matcher_new(settings->change_topics, &inquiry.arena);
    for (size_t i = 0; i < survey->count; i++) {
        if (survey->topics[i].is_read)
            classify(&inquiry, &survey->topics[i]);
    }
    for (size_t i = 0; i < settings->rules.count; i++)
        check_rule(&inquiry, rules_at(settings, i));
    for (unsigned i = 0; keys && i < keys->parents->len; i++)
        check_parent(&inquiry, keys->parents->pdata[i]);
    check_schema_changes(&inquiry);
    g_ptr_array_unref(inquiry.prefixes);
    arena_free(&inquiry.arena);
}
