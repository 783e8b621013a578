#include "common/kafka/topic_pattern.h"

struct kafka_matcher {
    struct string_list topics;
    GRegex **patterns; /* NULL for a name */
};

bool kafka_is_legal_name(const char *name)
{
    size_t length = strspn(name, G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "._-");
    return length > 0 && length < 250 && !name[length];
}

static GRegex *compile(const char *pattern, GError **failure)
{
    /* GNU's forms keep their meaning. PCRE would take them for characters that no topic's name has. */
    g_autoptr(GString) text = g_string_new(pattern);
    g_string_replace(text, "\\<", "\\b(?=\\w)", 0);
    g_string_replace(text, "\\>", "\\b(?<=\\w)", 0);
    g_string_replace(text, "{,", "{0,", 0);
    return g_regex_new(text->str, G_REGEX_RAW, 0, failure);
}

bool kafka_check_topic(const char *topic, struct error *error)
{
    if (!kafka_is_pattern(topic))
        return kafka_is_legal_name(topic) ||
               error_set(error,
                         "\"%s\" is not a topic's name, which has only letters, digits and ._-; a pattern "
                         "starts with ^, as in '^cdc\\..*'",
                         topic);
    if (strstr(topic, "&&"))
        return error_set(error, "\"%s\" uses Java's && in a character class; list the characters instead",
                         topic);
    g_autoptr(GError) failure = NULL;
    g_autoptr(GRegex) pattern = compile(topic, &failure);
    return pattern ||
           error_set(error, "\"%s\" is not a valid regular expression: %s", topic, failure->message);
}

struct kafka_matcher *kafka_matcher_new(struct string_list topics, struct arena *arena)
{
    struct kafka_matcher *matcher = ARENA_NEW(arena, struct kafka_matcher, 1);
    *matcher = (struct kafka_matcher){topics, ARENA_NEW(arena, GRegex *, topics.count)};
    for (size_t i = 0; i < topics.count; i++) {
        matcher->patterns[i] = kafka_is_pattern(topics.items[i]) ? compile(topics.items[i], NULL) : NULL;
        if (matcher->patterns[i])
            ARENA_ADOPT(arena, matcher->patterns[i], g_regex_unref);
    }
    return matcher;
}

bool kafka_matcher_covers(const struct kafka_matcher *matcher, const char *topic)
{
    for (size_t i = 0; i < matcher->topics.count; i++) {
        if (matcher->patterns[i] ? g_regex_match(matcher->patterns[i], topic, 0, NULL)
                                 : strcmp(matcher->topics.items[i], topic) == 0)
            return true;
    }
    return false;
}

bool kafka_topics_cover(struct string_list topics, const char *topic)
{
    AUTO_ARENA(arena);
    return kafka_matcher_covers(kafka_matcher_new(topics, &arena), topic);
}

bool kafka_topic_matches(const char *name_or_pattern, const char *topic)
{
    return kafka_topics_cover((struct string_list){&name_or_pattern, 1}, topic);
}
