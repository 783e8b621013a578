#include "worker/invalidate/checks/topic_survey.h"

#include "common/clock.h"
#include "common/kafka/offsets.h"
#include "common/kafka/query.h"
#include "common/kafka/scan.h"
#include "worker/rules/topics.h"

enum { MESSAGES_PER_PARTITION = 200, READING_MS = 5000 };

struct surveyor {
    struct topic_survey *survey;
    struct arena *arena;
    GHashTable *by_name;
    struct change_parser *parser;
    struct kafka_scan *scan;
    int64_t deadline_ms;
};

const char *topic_survey_spell(const char *name, struct arena *arena)
{
    g_autoptr(GString) spelling = g_string_new(".");
    for (const char *at = name; *at; at++) {
        if ((*at & 0xC0) != 0x80) /* one for each character */
            g_string_append_c(spelling,
                              g_ascii_isalnum(*at) || strchr("*.", *at) ? g_ascii_tolower(*at) : '_');
    }
    return arena_copy(arena, text_from(spelling->str)).data;
}

static void add_topic(struct surveyor *surveyor, struct topics *roles, const char *name)
{
    if (kafka_is_pattern(name) || g_hash_table_contains(surveyor->by_name, name))
        return;
    const struct topic *configured = topics_find(roles, text_from(name));
    struct surveyed_topic *topic = &surveyor->survey->topics[surveyor->survey->count++];
    *topic = (struct surveyed_topic){
        .name = arena_copy(surveyor->arena, text_from(name)).data,
        .spelling = topic_survey_spell(name, surveyor->arena),
        .is_read = configured->role == TOPIC_CHANGES || configured->role == TOPIC_BOTH,
        .feed = configured->feed,
        .tables = g_array_new(FALSE, FALSE, sizeof(struct seen_table)),
    };
    ARENA_ADOPT(surveyor->arena, topic->tables, g_array_unref);
    g_hash_table_insert(surveyor->by_name, (char *)topic->name, topic);
}

static bool list_topics(struct surveyor *surveyor, rd_kafka_t *client, const char *own_topic,
                        const struct rule_settings *settings, struct error *error)
{
    g_autoptr(rd_kafka_topic_partition_list_t) all =
        kafka_query_partitions(client, (struct string_list){(const char *[]){"^"}, 1}, error);
    if (!all)
        return false;
    surveyor->survey->topics =
        ARENA_NEW(surveyor->arena, struct surveyed_topic, (size_t)all->cnt + settings->change_topics.count);
    struct topics *roles = topics_new(settings);
    for (int i = 0; i < all->cnt; i++) {
        if (strcmp(all->elems[i].topic, own_topic) != 0)
            add_topic(surveyor, roles, all->elems[i].topic);
    }
    for (size_t i = 0; i < settings->change_topics.count; i++)
        add_topic(surveyor, roles, settings->change_topics.items[i]);
    topics_free(roles);
    return true;
}

static void note_table(struct surveyor *surveyor, struct surveyed_topic *topic,
                       const struct change_event *event)
{
    for (unsigned i = 0; i < topic->tables->len; i++) {
        struct seen_table *table = &g_array_index(topic->tables, struct seen_table, i);
        if (text_equal(event->table, text_from(table->name)) &&
            text_equal(event->database, text_from(table->database))) {
            table->server_id = event->facts.server_id;
            return;
        }
    }
    struct seen_table table = {.database = arena_copy(surveyor->arena, event->database).data,
                               .name = arena_copy(surveyor->arena, event->table).data,
                               .server_id = event->facts.server_id};
    const struct table_types *types = event->types ? &event->types->table : &(struct table_types){0};
    table_types_reserve(&table.numbers, types->count, surveyor->arena);
    for (size_t i = 0; i < types->count; i++) {
        if (column_type_may_hide_zerofill(&types->types[i]))
            table_types_add(&table.numbers, types->names[i], types->types[i], surveyor->arena);
    }
    g_array_append_val(topic->tables, table);
}

static void note_message(struct surveyor *surveyor, struct surveyed_topic *topic,
                         const rd_kafka_message_t *record)
{
    struct change_message message = {.feed = topic->feed,
                                     .topic = text_from(topic->name),
                                     .key = {record->key, record->key_len},
                                     .value = {record->payload, record->len}};
    struct change_event event;
    struct error error;
    if (change_parse(surveyor->parser, &message, &event, &error) != CHANGE_READ) {
        if (!topic->refusal)
            topic->refusal = arena_copy(surveyor->arena, text_from(error.message)).data;
        return;
    }
    /* Canal always gives types. Others borrow its format, and may not read all that it does. */
    if (event.facts.format == MESSAGE_CANAL && event.row_count > 0 && !event.types)
        topic->formats |= 1U << MESSAGE_UNKNOWN;
    else if (event.facts.format != MESSAGE_UNKNOWN)
        topic->formats |= 1U << event.facts.format;
    surveyor->survey->formats |= topic->formats;
    topic->has_other_news |= event.row_count == 0 && record->len > 0;
    if (event.row_count == 0)
        return;
    surveyor->survey->has_untyped_rows |= !event.types;
    note_table(surveyor, topic, &event);
}

static void read_latest(struct surveyor *surveyor, struct surveyed_topic *topic,
                        const struct kafka_offsets *partition)
{
    kafka_scan_start(surveyor->scan, topic->name, partition->partition,
                     MAX(partition->oldest, partition->end - MESSAGES_PER_PARTITION));
    struct kafka_scan_item item;
    do {
        kafka_scan_next(surveyor->scan, &item);
        if (item.kind == KAFKA_FETCHED_MESSAGE)
            note_message(surveyor, topic, item.message);
        else if (item.kind == KAFKA_FETCHED_FAILURE)
            topic->failure = arena_copy(surveyor->arena, text_from(item.reason.message)).data;
    } while (item.kind == KAFKA_FETCHED_MESSAGE && item.offset + 1 < partition->end &&
             clock_monotonic_ms() < surveyor->deadline_ms);
}

/* One partition of every topic comes first, in case the time runs out. */
static void read_topics(struct surveyor *surveyor, const struct kafka_offsets *partitions, size_t count)
{
    for (int round = 0; round < 2; round++) {
        const struct surveyed_topic *last = NULL;
        for (size_t i = 0; i < count && clock_monotonic_ms() < surveyor->deadline_ms; i++) {
            struct surveyed_topic *topic = g_hash_table_lookup(surveyor->by_name, partitions[i].topic);
            if (!topic || !topic->is_read || !partitions[i].is_answered ||
                partitions[i].end <= partitions[i].oldest)
                continue;
            if ((topic != last) == (round == 0))
                read_latest(surveyor, topic, &partitions[i]);
            last = topic;
        }
    }
}

bool topic_survey_take(struct topic_survey *survey, const struct kafka_settings *kafka, const char *group_id,
                       const char *own_topic, const struct rule_settings *settings, struct arena *arena,
                       struct error *error)
{
    static const atomic_bool never = false;
    *survey = (struct topic_survey){0};
    rd_kafka_t *client = kafka_query_open(kafka, group_id, error);
    if (!client)
        return false;
    g_autoptr(GHashTable) by_name = g_hash_table_new(g_str_hash, g_str_equal);
    struct surveyor surveyor = {.survey = survey, .arena = arena, .by_name = by_name};
    size_t count;
    const struct kafka_offsets *partitions =
        list_topics(&surveyor, client, own_topic, settings, error)
            ? kafka_offsets_of_topics(client, settings->change_topics,
                                      (struct kafka_offsets){.questions = KAFKA_ASK_OLDEST | KAFKA_ASK_END},
                                      &count, arena, error)
            : NULL;
    rd_kafka_destroy(client);
    surveyor.scan = partitions ? kafka_scan_new(kafka, group_id, KAFKA_SCAN_COMMITTED, &never, error) : NULL;
    if (!surveyor.scan)
        return false;
    surveyor.parser = change_parser_new(settings->time_zone);
    surveyor.deadline_ms = clock_monotonic_ms() + READING_MS;
    read_topics(&surveyor, partitions, count);
    change_parser_free(surveyor.parser);
    kafka_scan_free(surveyor.scan);
    return true;
}
