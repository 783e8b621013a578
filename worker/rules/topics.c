#include "worker/rules/topics.h"

#include "common/kafka/topic_pattern.h"
#include "common/log_position.h"
#include "common/sql/name.h"
#include "worker/rules/rule.h"

enum { MOST_TOPICS = 100000 };

struct topics {
    const struct rule_settings *settings;
    GHashTable *by_name; /* its keys are the first member of a struct topic */
    const struct topic *last;
    struct arena arena;
};

/* A name outranks a pattern, so that `^shop\..*` can stand beside the message topic shop.deletes. */
enum match { MATCH_NONE, MATCH_PATTERN, MATCH_NAME };

static enum match best_match(const struct string_list *list, const char *name)
{
    enum match best = MATCH_NONE;
    for (size_t i = 0; i < list->count; i++) {
        if (kafka_topic_matches(list->items[i], name))
            best = MAX(best, list->items[i][0] == '^' ? MATCH_PATTERN : MATCH_NAME);
    }
    return best;
}

static enum topic_role find_role(const struct rule_settings *settings, const char *name)
{
    enum match changes = best_match(&settings->change_topics, name);
    enum match messages = best_match(&settings->message_topics, name);
    if (changes == messages)
        return changes == MATCH_NONE ? TOPIC_UNLISTED : TOPIC_BOTH;
    return changes > messages ? TOPIC_CHANGES : TOPIC_MESSAGES;
}

static const struct producer_settings *find_feed(const struct rule_settings *settings, const char *name)
{
    const struct producer_settings *feeds = settings->feeds.items;
    for (size_t i = 0; i < settings->feeds.count; i++) {
        if (kafka_topic_matches(feeds[i].topic, name))
            return &feeds[i];
    }
    return &producer_defaults;
}

struct topics *topics_new(const struct rule_settings *settings)
{
    struct topics *topics = g_new(struct topics, 1);
    *topics =
        (struct topics){.settings = settings, .by_name = g_hash_table_new(text_key_hash, text_key_equal)};
    return topics;
}

void topics_free(struct topics *topics)
{
    g_hash_table_destroy(topics->by_name);
    arena_free(&topics->arena);
    g_free(topics);
}

const struct topic *topics_find(struct topics *topics, struct text name)
{
    if (topics->last && text_equal(topics->last->name, name))
        return topics->last;
    topics->last = g_hash_table_lookup(topics->by_name, &name);
    if (topics->last)
        return topics->last;
    if (g_hash_table_size(topics->by_name) == MOST_TOPICS) {
        g_hash_table_remove_all(topics->by_name);
        arena_reset(&topics->arena);
    }
    struct topic *topic = ARENA_NEW(&topics->arena, struct topic, 1);
    topic->name = arena_copy(&topics->arena, name);
    topic->role = log_is_binlog(name) ? TOPIC_CHANGES
                  : name.size > 0     ? find_role(topics->settings, topic->name.data)
                                      : TOPIC_UNLISTED;
    topic->feed = log_is_binlog(name) ? &producer_defaults : find_feed(topics->settings, topic->name.data);
    g_hash_table_add(topics->by_name, topic);
    topics->last = topic;
    return topic;
}

enum topic_content topic_content_of_row(struct text name, struct text database, struct text table)
{
    bool is_named =
        text_equal(name_take_last_part(&name), table) && text_equal(name_take_last_part(&name), database);
    return is_named ? TOPIC_HOLDS_NAMED_TABLE : TOPIC_HOLDS_MORE;
}

bool topics_is_of_other_table(struct topics *topics, struct text name, unsigned contents)
{
    const struct topic *topic = topics_find(topics, name);
    if (topic->role != TOPIC_CHANGES)
        return topic->role == TOPIC_UNLISTED;
    struct text table = topic->feed->table, database = topic->feed->database;
    if (!topic->feed->table_text) {
        table = name_take_last_part(&name);
        database = name_take_last_part(&name);
        if (name.size == 0 || contents != TOPIC_HOLDS_NAMED_TABLE)
            return false;
    }
    for (size_t i = 0; i < topics->settings->rules.count; i++) {
        if (rule_matches_table(rules_at(topics->settings, i), database, table))
            return false;
    }
    return true;
}
