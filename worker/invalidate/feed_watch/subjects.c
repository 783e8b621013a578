#include "worker/invalidate/feed_watch/subjects.h"

#include "common/clock.h"
#include "common/hash_table.h"
#include "worker/database/update_times.h"
#include "worker/invalidate/feed_watch/members.h"

enum { MEMBER_KEPT_MS = 60 * 60 * 1000 };

static const char *const field_prefixes[] = {[SUBJECT_TABLE] = "table ", [SUBJECT_TOPIC] = "topic "};

static void free_subject(void *element)
{
    struct subject *subject = element;
    g_clear_pointer(&subject->sweep, feed_sweep_release);
    g_free(subject->name);
    g_free(subject->field);
    g_free(subject);
}

GHashTable *subjects_new(void)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, NULL, free_subject);
}

static char *name_field(enum subject_kind kind, const char *name)
{
    char *field = g_strconcat(field_prefixes[kind], name, NULL);
    for (char *letter = field; kind == SUBJECT_TABLE && *letter; letter++)
        *letter = g_ascii_tolower(*letter);
    return field;
}

struct subject *subjects_find(GHashTable *subjects, enum subject_kind kind, const char *name)
{
    g_autofree char *field = name_field(kind, name);
    return g_hash_table_lookup(subjects, field);
}

struct subject *subjects_get(GHashTable *subjects, enum subject_kind kind, const char *name)
{
    struct subject *subject = subjects_find(subjects, kind, name);
    if (subject || g_hash_table_size(subjects) >= 2 * SURVEY_MOST_TABLES)
        return subject;
    subject = g_new(struct subject, 1);
    *subject = (struct subject){.kind = kind, .name = g_strdup(name), .field = name_field(kind, name)};
    g_hash_table_insert(subjects, subject->field, subject);
    return subject;
}

static bool needs_exchange(const struct subject *subject)
{
    return !subject->is_shared || table_feed_is_waiting(&subject->feed) ||
           table_feed_awaits_sweep(&subject->feed) || table_feed_lacks_event(&subject->feed) ||
           table_feed_has_gap(&subject->feed) ||
           memcmp(&subject->stored, &subject->feed.record, sizeof subject->stored) != 0;
}

bool subjects_share(GHashTable *subjects, const struct feed_store *store, bool shares_all,
                    struct error *error)
{
    g_autoptr(GArray) entries = g_array_new(false, false, sizeof(struct feed_store_entry));
    FOR_EACH_VALUE (struct subject, subject, subjects) {
        struct feed_store_entry entry = {subject->field, &subject->feed.record};
        if (shares_all || needs_exchange(subject))
            g_array_append_val(entries, entry);
    }
    if (!feed_store_exchange(store, (struct feed_store_entry *)entries->data, entries->len, error))
        return false;
    FOR_EACH_VALUE (struct subject, shared, subjects) {
        shared->stored = shared->feed.record;
        shared->is_shared = true;
    }
    return true;
}

static bool is_recent_member(const struct feed_store *store, const char *field)
{
    struct feed_record record = {0};
    return g_str_has_prefix(field, MEMBER_FIELD_PREFIX) &&
           (!feed_store_exchange_one(store, field, &record) ||
            clock_wall_ms() - record.arrived_ms < MEMBER_KEPT_MS);
}

bool subjects_reconcile(GHashTable *subjects, const struct feed_store *store,
                        bool (*wants_topic)(void *context, const char *topic), void *context,
                        struct error *error)
{
    g_auto(GStrv) fields = feed_store_list(store, error);
    if (!fields)
        return false;
    const char *topic_prefix = field_prefixes[SUBJECT_TOPIC];
    g_autoptr(GArray) removals = g_array_new(false, false, sizeof(struct feed_store_entry));
    for (char **field = fields; *field; field++) {
        struct feed_store_entry removal = {*field, NULL};
        if (g_str_has_prefix(*field, topic_prefix) && wants_topic(context, *field + strlen(topic_prefix)))
            subjects_get(subjects, SUBJECT_TOPIC, *field + strlen(topic_prefix));
        else if (!g_hash_table_contains(subjects, *field) && !is_recent_member(store, *field))
            g_array_append_val(removals, removal);
    }
    return feed_store_exchange(store, (struct feed_store_entry *)removals->data, removals->len, error);
}
