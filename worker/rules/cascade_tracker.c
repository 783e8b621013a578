#include "worker/rules/cascade_tracker.h"

#include "common/clock.h"
#include "common/hash_table.h"
#include "common/log.h"
#include "worker/rules/cascade_rendering.h"

/* Events give their times in whole seconds, and a statement's is that of its start. */
enum { CLOCK_MARGIN_MS = 2000 };

#define FIRST_STEP (SIZE_MAX / 2) /* after those of the event's own keys */

struct cascade_tracker {
    const struct rule_settings *rules;
    struct catalog_cache *catalog;
    struct catalog_entry *entry;
    struct table_sweeps *sweeps;
    unsigned version, digest; /* of the foreign keys that were last seen */
    bool expects_change;      /* they are being read for the first time, or after DDL */
    bool owes_sweep;          /* they have changed with no DDL to show when */
    GHashTable *seen_tables;  /* the hashes of their names */
    GHashTable *held_logs; /* while MySQL is away: the partitions in which a message waits for the others */
};

struct cascade_tracker *cascade_tracker_new(const struct rule_settings *rules, struct catalog_cache *catalog,
                                            struct table_sweeps *sweeps)
{
    struct cascade_tracker *tracker = g_new(struct cascade_tracker, 1);
    *tracker = (struct cascade_tracker){rules,
                                        catalog,
                                        catalog_cache_add_foreign_keys(catalog, rules),
                                        sweeps,
                                        .expects_change = true,
                                        .seen_tables = g_hash_table_new(NULL, NULL),
                                        .held_logs = g_hash_table_new(NULL, NULL)};
    return tracker;
}

void cascade_tracker_free(struct cascade_tracker *tracker)
{
    if (!tracker)
        return;
    catalog_entry_release(tracker->entry);
    g_hash_table_destroy(tracker->seen_tables);
    g_hash_table_destroy(tracker->held_logs);
    g_free(tracker);
}

static struct catalog_view view_keys(struct cascade_tracker *tracker, int64_t now_ms)
{
    struct catalog_view view = catalog_cache_view(tracker->catalog, tracker->entry, now_ms);
    if (view.keys && view.version != tracker->version) {
        tracker->owes_sweep |= view.keys->digest != tracker->digest && !tracker->expects_change;
        if (view.keys->refusal && view.keys->digest != tracker->digest)
            log_warning(
                "invalidate: MySQL doesn't list its foreign keys, so cascades may leave keys stale: %s",
                view.keys->refusal);
        tracker->version = view.version;
        tracker->digest = view.keys->digest;
        tracker->expects_change = false;
        g_hash_table_remove_all(tracker->held_logs);
    }
    return view;
}

static enum decode_result wait_for_keys(struct error *error)
{
    error_write(error, "waiting for the foreign keys from MySQL");
    return DECODE_WAIT;
}

/* A cascade has no event, so the one that caused it vouches for the child's feed. */
static void note_arrivals(const struct decoder_message *message, struct change_event event,
                          GHashTable *reached)
{
    FOR_EACH_KEY (const struct linked_table, child, reached) {
        event.database = text_from(child->table.database);
        event.table = text_from(child->table.name);
        arrivals_note(message->arrivals, &event, message->topic, message->timestamp_ms, message->now_ms);
    }
}

static void add_cascades(const struct cascade_tracker *tracker, struct rendering *rendering,
                         const struct decoder_message *message, const struct foreign_keys *keys,
                         const struct table_link *links)
{
    if (!links)
        return;
    g_autoptr(GHashTable) reached = g_hash_table_new(NULL, NULL);
    cascade_render(rendering, tracker->rules, keys, links, reached);
    if (message->arrivals)
        note_arrivals(message, *rendering->event, reached);
}

/* For when any of the parent's rows may have been deleted or updated. */
static void add_any_cascades(const struct cascade_tracker *tracker, struct rendering *rendering,
                             const struct decoder_message *message, const struct foreign_keys *keys,
                             struct text database, struct text table)
{
    const struct change_event *event = rendering->event;
    const struct change_event gap = {
        .facts = event->facts, .operation = CHANGE_GAP, .database = database, .table = table};
    rendering->event = &gap;
    add_cascades(tracker, rendering, message, keys, foreign_keys_from(keys, database, table));
    rendering->event = event;
}

static void add_all_cascades(const struct cascade_tracker *tracker, struct rendering *rendering,
                             const struct decoder_message *message, const struct foreign_keys *keys)
{
    for (unsigned i = 0; i < keys->parents->len; i++) {
        const struct table_link *link = keys->parents->pdata[i];
        add_any_cascades(tracker, rendering, message, keys, text_from(link->key->parent_database),
                         text_from(link->key->parent_table));
    }
}

/* Foreign keys that are read after such DDL don't show what earlier events did. */
static bool may_unlink(const struct change_event *event, const struct table_change *change)
{
    bool may_rename = change->kind == TABLE_REPLACED && event->table_change_count > 1;
    return !event->is_snapshot && (change->drops_constraint || may_rename);
}

enum catalog_state cascade_tracker_holds_back(struct cascade_tracker *tracker,
                                              const struct change_event *event, int64_t now_ms,
                                              struct error *error)
{
    for (size_t i = 0; i < event->table_change_count; i++) {
        if (!may_unlink(event, &event->table_changes[i]))
            continue;
        enum catalog_state state = view_keys(tracker, now_ms).state;
        if (state != CATALOG_SETTLED)
            wait_for_keys(error);
        return state;
    }
    return CATALOG_SETTLED;
}

static enum decode_result take_ddl(struct cascade_tracker *tracker, struct rendering *rendering,
                                   const struct decoder_message *message, enum decode_result result)
{
    const struct change_event *event = rendering->event;
    const struct foreign_keys *keys = view_keys(tracker, message->now_ms).keys;
    bool is_late = keys && event->facts.commit_time_ms <= keys->read_at_ms + CLOCK_MARGIN_MS;
    bool is_outdated = false;
    for (size_t i = 0; i < event->table_change_count; i++) {
        const struct table_change *change = &event->table_changes[i];
        if (!foreign_keys_depend_on(keys, tracker->rules, change->database, change->table))
            continue;
        is_outdated = true;
        /* In Kafka, earlier events may still be to come in other partitions. */
        if (!keys || !may_unlink(event, change) || (!is_late && event->facts.format == MESSAGE_BINLOG))
            continue;
        add_any_cascades(tracker, rendering, message, keys, change->database, change->table);
        rendering->event = &(struct change_event){.database = change->database, .table = change->table};
        if (change->drops_constraint &&
            (is_late || foreign_keys_lead_to(keys, change->database, change->table)) &&
            table_sweeps_add_for_statement(tracker->sweeps, rendering) == DECODE_WAIT)
            result = DECODE_WAIT;
        rendering->event = event;
    }
    if (is_outdated && result != DECODE_WAIT && !rendering->list->cursor.is_unfinished) {
        catalog_cache_forget(tracker->catalog, tracker->entry);
        tracker->expects_change = true;
    }
    return result;
}

static void name_table_of(const struct topic *topic, struct text *database, struct text *table)
{
    struct text name = topic->name;
    *table = topic->feed->table_text ? topic->feed->table : name_take_last_part(&name);
    *database = topic->feed->table_text ? topic->feed->database : name_take_last_part(&name);
}

bool cascade_tracker_wants_topic(struct cascade_tracker *tracker, const struct topic *topic)
{
    struct text database, table;
    name_table_of(topic, &database, &table);
    const struct foreign_keys *keys = view_keys(tracker, clock_monotonic_ms()).keys;
    return topic->role == TOPIC_CHANGES && keys && foreign_keys_from(keys, database, table);
}

/* If every message waited while MySQL is away, they would fill the memory and stop all deletes. So one holds
 * back its partition's commit, and sweeps for them all in the end. */
static bool must_wait_for_others(struct cascade_tracker *tracker, const struct decoder_message *message)
{
    if (!message->waits_for_others)
        return true;
    return *message->waits_for_others |= g_hash_table_add(tracker->held_logs, message->contents);
}

/* A feed need not carry DDL, so the first change of a table may be all that shows it to be new. */
static bool rechecks_for_new_table(struct cascade_tracker *tracker, const struct foreign_keys *keys,
                                   const struct change_event *event, int64_t now_ms)
{
    enum { MOST_TABLES = 100 * 1000 };
    if (event->row_count == 0 || event->facts.format == MESSAGE_BINLOG ||
        keys->lifetime_ms > FOREIGN_KEYS_LEAST_LIFETIME_MS)
        return false;
    void *name = GUINT_TO_POINTER(text_key_hash(&event->database) * 31 + text_key_hash(&event->table));
    return g_hash_table_size(tracker->seen_tables) < MOST_TABLES &&
           g_hash_table_add(tracker->seen_tables, name) &&
           catalog_cache_recheck(tracker->catalog, tracker->entry, now_ms);
}

enum decode_result cascade_tracker_take(struct cascade_tracker *tracker, struct rendering *rendering,
                                        const struct decoder_message *message, const struct topic *topic,
                                        enum decode_result result)
{
    const struct change_event *event = rendering->event;
    rendering->step = FIRST_STEP;
    rendering->on_gap = tracker->rules->on_gap;
    rendering->lists_guesses = true;
    if (event->operation == CHANGE_TABLES)
        return take_ddl(tracker, rendering, message, result);
    if (event->operation == CHANGE_GAP && event->table.size == 0) /* DDL may have been lost too */
        catalog_cache_refresh(tracker->catalog, tracker->entry);

    struct catalog_view view = view_keys(tracker, message->now_ms);
    if (view.keys && view.keys->are_logged)
        return result;
    if (view.state == CATALOG_PENDING ||
        (view.keys ? rechecks_for_new_table(tracker, view.keys, event, message->now_ms)
                   : must_wait_for_others(tracker, message)))
        return wait_for_keys(rendering->first_fault);
    if (!view.keys)
        return result;
    struct text database = event->database, table = event->table;
    if (event->operation == CHANGE_GAP && table.size == 0)
        name_table_of(topic, &database, &table);
    if (event->row_count > 0)
        add_cascades(tracker, rendering, message, view.keys, foreign_keys_from(view.keys, database, table));
    else
        add_any_cascades(tracker, rendering, message, view.keys, database, table);
    if (tracker->owes_sweep || (message->waits_for_others && *message->waits_for_others))
        add_all_cascades(tracker, rendering, message, view.keys);
    tracker->owes_sweep &= rendering->list->cursor.is_unfinished;
    return result;
}
