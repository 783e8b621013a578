#include "worker/rules/settings.h"

#include "common/kafka/topic_pattern.h"
#include "common/sql/name.h"
#include "common/sql/time_zone.h"
#include "worker/rules/keys.h"
#include "worker/rules/rule.h"

static const char messages_name[] = "messages";

const char *rules_name(const struct rule_settings *settings, int index)
{
    return index == EFFECT_NO_RULE ? messages_name : rules_at(settings, (size_t)index)->name;
}

const char *rules_cover_table(const struct rule_settings *settings, const char *database, const char *table)
{
    for (size_t i = 0; i < settings->rules.count; i++) {
        const struct rule *rule = rules_at(settings, i);
        /* What is excluded need only cover the narrower of each pair of patterns. */
        struct text shared_database =
            name_has_wildcard(rule->pattern.database) ? text_from(database) : rule->pattern.database;
        struct text shared_table =
            name_has_wildcard(rule->pattern.table) ? text_from(table) : rule->pattern.table;
        if (!rule->cache_aside && name_patterns_overlap(rule->pattern.database, text_from(database)) &&
            name_patterns_overlap(rule->pattern.table, text_from(table)) &&
            !rule_excludes(rule, shared_database, shared_table))
            return rule->name;
    }
    return NULL;
}

bool rules_validate_for_service(const struct rule_settings *settings, bool reads_binlog, struct error *error)
{
    if (!reads_binlog && settings->change_topics.count == 0 && settings->message_topics.count == 0)
        return error_set(error,
                         "invalidate needs `binlog: true`, `change_topics` or `message_topics` to read");
    if ((reads_binlog || settings->change_topics.count > 0) && settings->rules.count == 0)
        return error_set(error, "invalidate has `%s` but no `rules`, so no change would delete a key",
                         reads_binlog ? "binlog" : "change_topics");
    return true;
}

static bool check_prefix(const char *prefix, struct error *error)
{
    if (!*prefix)
        return error_set(error, "an empty prefix would allow every key to be swept");
    if (g_str_has_suffix(prefix, "*"))
        return error_set(error, "a prefix is literal text; leave out the * of \"%s\"", prefix);
    return protected_keys_check(NULL, text_from(prefix), error);
}

static bool name_rules(struct rule_settings *settings, struct arena *arena, struct error *error)
{
    struct rule *rules = settings->rules.items;
    g_autoptr(GHashTable) taken = g_hash_table_new(g_str_hash, g_str_equal);
    g_hash_table_add(taken, (char *)messages_name);
    for (size_t i = 0; i < settings->rules.count; i++) {
        if (rules[i].name && !g_hash_table_add(taken, (char *)rules[i].name))
            return error_set(error, "the rule name \"%s\" is taken", rules[i].name);
    }
    for (size_t i = 0; i < settings->rules.count; i++) {
        if (rules[i].name)
            continue;
        rules[i].name = rules[i].table_text;
        if (!g_hash_table_add(taken, (char *)rules[i].name))
            rules[i].name = arena_format(arena, "%s#%zu", rules[i].table_text, i + 1);
    }
    return true;
}

static bool check_java_number(const struct key_template *template, enum key_encoding encoding,
                              bool has_suffix, struct error *error)
{
    if (encoding == KEY_ENCODING_PLAIN || !template_has_java_number(template) ||
        (template->part_count == 1 && !has_suffix))
        return true;
    return error_set(
        error,
        "\"%.200s\": a serialized Java number can't be part of a Java string; let it stand alone, "
        "without `copies`, or set the encoding to `plain`",
        template->source);
}

static bool check_encodings(const struct rule *rule, struct error *error)
{
    for (const struct rule_target *target = rule->targets; target < rule->targets + rule->target_count;
         target++) {
        if (target->kind != TARGET_TAG &&
            (!check_java_number(&target->key, rule->key_encoding, rule->copies > 1, error) ||
             !check_java_number(&target->field, rule->field_encoding, false, error)))
            return false;
    }
    return true;
}

static bool finish_settings(void *object, struct arena *arena, struct error *error)
{
    struct rule_settings *settings = object;
    settings->time_zone = time_zone_load(settings->time_zone_name, arena);
    for (size_t i = 0; i < settings->rules.count; i++) {
        struct rule *rule = (struct rule *)settings->rules.items + i;
        rule->index = (int)i;
        if (rule->second_delete_after_ms == SETTING_UNSET)
            rule->second_delete_after_ms = settings->second_delete_after_ms;
        if ((int)rule->key_encoding == SETTING_UNSET)
            rule->key_encoding = settings->key_encoding;
        if ((int)rule->field_encoding == SETTING_UNSET)
            rule->field_encoding = rule->key_encoding;
        if (!check_encodings(rule, error))
            return false;
    }
    return name_rules(settings, arena, error);
}

const char *const key_encoding_names[] = {"plain", "java", NULL};
static const char *const gap_choices[] = {"sweep", "report", NULL};
static const char *const snapshot_choices[] = {"delete", "skip", NULL};

static const struct setting fields[] = {
    {SETTING("change_topics", SETTING_STRING_LIST, struct rule_settings, change_topics),
     .check = kafka_check_topic,
     .help =
         "Topics of Debezium, Canal or Maxwell events: names, or patterns that start with `^`. The format is "
         "recognised for each message."},
    {SETTING("message_topics", SETTING_STRING_LIST, struct rule_settings, message_topics),
     .check = kafka_check_topic,
     .help = "Topics of delete-cache messages: names, or patterns that start with `^`."},
    {SETTING("second_delete_after", SETTING_DURATION, struct rule_settings, second_delete_after_ms),
     .fallback = "1s", .most = "10m",
     .help =
         "How long after the first delete each key is deleted again. Make it longer than your slowest read "
         "and refill; with `mysql`, it starts once the change can be read. `0` then means at once, and "
         "without `mysql` no second delete. Offsets are committed only after it."},
    {SETTING("allowed_prefixes", SETTING_STRING_LIST, struct rule_settings, allowed_prefixes),
     .check = check_prefix,
     .help = "A delete-cache message may sweep only prefixes that start with one of these."},
    {SETTING("key_encoding", SETTING_CHOICE, struct rule_settings, key_encoding),
     .choices = key_encoding_names, .fallback = "plain",
     .help =
         "`java` is for Spring's default `RedisTemplate`, which stores keys as serialized Java strings. It "
         "applies to rules and to delete-cache messages, but never to tags. For a `Long` or `Integer`, use "
         "the filter `java_long` or `java_int`."},
    {SETTING("snapshots", SETTING_CHOICE, struct rule_settings, snapshots), .choices = snapshot_choices,
     .fallback = "delete",
     .help = "Whether snapshot or bootstrap rows delete keys. `skip` spares the cache, but misses the "
             "changes that were made while the producer was away."},
    {SETTING("on_gap", SETTING_CHOICE, struct rule_settings, on_gap), .choices = gap_choices,
     .fallback = "sweep",
     .help = "What happens when change events are lost unread. `sweep` deletes the keys of every rule that "
             "the topic may feed. `report` leaves them, and raises a problem."},
    {SETTING("time_zone", SETTING_STRING, struct rule_settings, time_zone_name), .fallback = "UTC",
     .check = time_zone_check,
     .help =
         "The zone in which the application sees TIMESTAMP columns: a name such as `Asia/Shanghai`, or an "
         "offset such as `+08:00`."},
    {SETTING("topics", SETTING_SECTION_LIST, struct rule_settings, feeds), .section = &feed_section,
     .help = "How the producer of each change topic encodes its events."},
    {SETTING("rules", SETTING_SECTION_LIST, struct rule_settings, rules), .section = &rule_section,
     .help = "The keys that depend on each table. Every rule that matches a table applies."},
    {0},
};

const struct setting_section rule_settings_section = {sizeof(struct rule_settings), fields, finish_settings};
