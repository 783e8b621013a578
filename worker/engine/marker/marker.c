#include "worker/engine/marker/marker.h"

#include <inttypes.h>
#include <xxhash.h>

#include "common/clock.h"
#include "common/embed.h"
#include "common/metrics.h"
#include "worker/engine/marker/key_search.h"
#include "worker/engine/marker/shard_finder.h"
#include "worker/engine/marker/watermark.h"

EMBED_TEXT(data_set_script, "worker/engine/marker/data_set.lua");

METRIC(redos_metric, METRIC_COUNTER, "invalidate_redos_total",
       "Times that a Redis node turned out to lack deletes, and had them redone.");
METRIC(failures_metric, METRIC_COUNTER, "invalidate_marker_failures_total",
       "Times that Redis refused to read or write a marker. Without one, only `redo_window` is redone after "
       "a failover.");

enum { REFUSED_PAUSE_MS = 5000 };

enum entry_state {
    ENTRY_DOUBTED,
    ENTRY_UNMARKED, /* a copy from before a reshard would have the mark under another key */
    ENTRY_REDOING,
    ENTRY_TRUSTED,
};

struct entry {
    struct marker *marker;
    struct offset_tracker *tracker;
    char field[PARTITION_NAME_SIZE];
    enum entry_state state;
    char stored[WATERMARK_TEXT_SIZE];  /* what Redis should hold: "" for nothing, "*" if it doesn't matter */
    int64_t stored_offset;             /* -1 if that is not of our making */
    char offered[WATERMARK_TEXT_SIZE]; /* in the request under way; "" for a read */
    int64_t offered_offset;
    int64_t rules_redone_ms; /* these two are the tracker's, as of the last tick */
    unsigned contents;
    /* Unless trusted: the deletes from this offset on can't have gone over an earlier connection. */
    int64_t doubted_until;
    int64_t doubted_at_ms; /* by the wall clock */
    struct redo_job *job;
    struct marked_data noted; /* in the tracker's log, once `is_noted` */
    bool is_noted;
};

struct marker {
    const struct marker_world *world;
    struct node *node; /* NULL once retired */
    unsigned number;
    char *server_id;   /* NULL if unknown */
    uint32_t data_set; /* see struct marked_data */
    bool has_asked_data_set, was_empty;
    char *key;
    int key_slot;
    uint64_t shard;
    GHashTable *entries;        /* by tracker */
    struct entry *last_written; /* checked on every tick: if it has survived, so has all before it */
    GPtrArray *asked;           /* the entries of the request under way; one is NULL if it was forgotten */
    bool is_asking;
    struct slot_set owed_slots; /* all that it has served since its marks were last all trusted */
    int64_t redone;
    size_t jobs;
    int64_t pause_until_ms;
};

#define FOR_EACH_ENTRY(entry, marker) \
    GHashTableIter iterator; \
    g_hash_table_iter_init(&iterator, (marker)->entries); \
    for (struct entry * (entry); g_hash_table_iter_next(&iterator, NULL, (void **)&(entry));)

static void drop_job(struct entry *entry, void (*drop)(struct redo_job *))
{
    if (!entry->job)
        return;
    drop(g_steal_pointer(&entry->job));
    entry->marker->jobs--;
}

static void doubt_entry(struct entry *entry)
{
    drop_job(entry, entry->marker->world->source->cancel_redo);
    if (entry->state == ENTRY_TRUSTED)
        entry->doubted_at_ms = clock_wall_ms();
    entry->state = ENTRY_DOUBTED;
    entry->doubted_until = entry->tracker->position;
}

void marker_doubt(struct marker *marker)
{
    marker->last_written = NULL;
    marker->has_asked_data_set = false;
    FOR_EACH_ENTRY (entry, marker)
        doubt_entry(entry);
}

void marker_bind(struct marker *marker, const char *server_id)
{
    if (marker->server_id && strcmp(marker->server_id, server_id) != 0)
        marker_doubt(marker);
    g_free(marker->server_id);
    marker->server_id = g_strdup(server_id);
}

static void on_redone(void *context, int64_t offsets)
{
    struct entry *entry = context;
    struct marker *marker = entry->marker;
    entry->job = NULL;
    entry->state = ENTRY_TRUSTED;
    marker->redone += offsets;
    if (--marker->jobs > 0 || marker->redone == 0)
        return;
    log_info("invalidate: redid the deletes of %" PRId64 " messages that Redis at %s may have lacked",
             marker->redone, marker->node->name);
    series_add(metric_series(&redos_metric), 1);
    marker->redone = 0;
}

static struct marked_data marked_data_of(const struct marker *marker)
{
    return (struct marked_data){(uint16_t)(marker->shard + marker->number), marker->data_set};
}

/* Decides what a node whose mark reads `text` may lack. With NULL, the mark can't be read. */
static void judge(struct entry *entry, const char *text)
{
    struct marker *marker = entry->marker;
    const struct offset_tracker *tracker = entry->tracker;
    bool is_old_copy = text && !*text && !marker->was_empty &&
                       progress_log_was_marked_elsewhere(&tracker->log, marked_data_of(marker));
    text = text ? text : "";
    g_strlcpy(entry->stored, strlen(text) < WATERMARK_TEXT_SIZE ? text : "*", sizeof entry->stored);
    entry->stored_offset = -1;
    entry->state = ENTRY_TRUSTED;
    struct watermark mark;
    bool is_found = watermark_parse(text, &mark);
    /* A mark under another name came with a migrated slot, or dates from before one left: it bounds nothing.
     */
    bool is_own = is_found && mark.shard == marker->shard;
    /* A mark that is the tracker's own position needs no look at Kafka. */
    bool is_other = is_found && mark.position.fingerprint != tracker->checked.fingerprint;
    /* A mark elsewhere shows that this is no first start: the commit has expired, or gone with its topic. */
    if (entry->doubted_until <= tracker->origin &&
        !(is_own && (is_other || mark.position.offset != tracker->origin)))
        return;
    struct slot_set slots = marker->owed_slots;
    slot_set_add_all(&slots, router_migrating_slots(marker->world->router));
    /* Timestamps say little of when a message was read, so they serve only beyond the tracker's own log. */
    int64_t since_ms = MAX(entry->doubted_at_ms - marker->world->redo_window_ms, 0);
    int64_t from = INT64_MAX;
    bool is_bounded = is_own || progress_log_find(&tracker->log, since_ms, &from);
    from = MIN(from, is_found ? mark.position.offset : INT64_MAX);
    int64_t from_ms = !is_bounded                      ? since_ms
                      : is_found && mark.newest_ms > 0 ? mark.newest_ms + 1
                                                       : INT64_MAX;
    /* The redo after a change of rules makes deletes below the mark. */
    int64_t old_rules_ms =
        progress_log_find_old_rules(&tracker->log, is_own ? mark.rules_redone_ms : since_ms);
    if (old_rules_ms != INT64_MAX) {
        int64_t offset;
        if (!progress_log_find(&tracker->log, old_rules_ms, &offset))
            from_ms = MIN(from_ms, old_rules_ms);
        from = MIN(from, offset);
    }
    const struct redo_request request = {
        .topic = tracker->topic,
        .partition = tracker->partition,
        .from = from == INT64_MAX ? REDO_NO_OFFSET : from,
        .since_ms = from_ms == INT64_MAX ? REDO_NO_TIME : from_ms,
        .floor = is_own ? 0 : tracker->origin,
        .mark = is_other ? mark.position : (struct log_position){0},
        .from_if_rewritten = tracker->rewound_to,
        .until = entry->doubted_until,
        .suspicion = is_old_copy ? "Redis holds an old copy that has no marker"
                     : is_found && mark.position.offset < tracker->rewound_to
                         ? "Redis has gone back to before the partition was cut short"
                         : NULL,
        .slots = is_found && !is_own ? NULL : &slots,
        .done = on_redone,
        .context = entry,
    };
    entry->state = ENTRY_REDOING;
    entry->job = marker->world->source->start_redo(marker->world->source->context, &request);
    marker->jobs++;
}

static const char *found_text(const redisReply *found, size_t index)
{
    return found ? redis_reply_text(found->element[index]).data : "";
}

/* With no `found`, the marks can't be read, which is as good as their being gone. */
static void judge_reads(struct marker *marker, const redisReply *found)
{
    for (unsigned i = 0; i < marker->asked->len; i++) {
        struct entry *entry = marker->asked->pdata[i];
        if (!entry || *entry->offered)
            continue;
        if (found && !*found_text(found, i) && router_is_cluster(marker->world->router) &&
            entry->doubted_until > entry->tracker->origin)
            entry->state = ENTRY_UNMARKED;
        else
            judge(entry, found ? found_text(found, i) : NULL);
    }
}

static void note_marked(struct entry *entry)
{
    struct marked_data marked = marked_data_of(entry->marker);
    if (entry->is_noted && marked.marker == entry->noted.marker && marked.data_set == entry->noted.data_set)
        return;
    progress_log_note_marked(&entry->tracker->log, marked,
                             entry->is_noted ? entry->noted.marker : marked.marker);
    entry->noted = marked;
    entry->is_noted = true;
}

static void settle_writes(struct marker *marker, const redisReply *found)
{
    bool is_gone = false, is_other = false;
    for (unsigned i = 0; i < marker->asked->len; i++) {
        const struct entry *entry = marker->asked->pdata[i];
        if (entry && *entry->offered && strcmp(entry->stored, "*") != 0 &&
            strcmp(entry->stored, found_text(found, i)) != 0)
            *(*found_text(found, i) ? &is_other : &is_gone) = true;
    }
    if (is_other) {
        marker_doubt(marker);
    } else if (is_gone) { /* on an unbroken connection, so it was evicted or flushed */
        FOR_EACH_ENTRY (entry, marker) {
            g_strlcpy(entry->stored, "*", sizeof entry->stored);
            entry->stored_offset = -1;
        }
    }
    for (unsigned i = 0; !is_other && !is_gone && i < marker->asked->len; i++) {
        struct entry *entry = marker->asked->pdata[i];
        if (!entry || !*entry->offered)
            continue;
        if (!marker->last_written || entry->stored_offset != entry->offered_offset)
            marker->last_written = entry;
        g_strlcpy(entry->stored, entry->offered, sizeof entry->stored);
        entry->stored_offset = entry->offered_offset;
        note_marked(entry);
    }
}

static void note_refusal(struct marker *marker, const redisReply *reply)
{
    if (marker->pause_until_ms == 0)
        log_error("invalidate: Redis at %s refuses the marker, so only redo_window can be redone after a "
                  "failover: %s",
                  marker->node->name, redis_reply_text(reply).data);
    marker->pause_until_ms = clock_monotonic_ms() + REFUSED_PAUSE_MS;
    series_add(metric_series(&failures_metric), 1);
    g_clear_pointer(&marker->server_id, g_free); /* it may be the check that is refused */
}

static void free_marker(struct marker *marker)
{
    g_hash_table_destroy(marker->entries);
    g_ptr_array_free(marker->asked, TRUE);
    g_free(marker->server_id);
    g_free(marker->key);
    g_free(marker);
}

/* False if the marker was retired meanwhile, and is now freed. */
static bool end_request(struct marker *marker)
{
    marker->is_asking = false;
    if (marker->node)
        return true;
    free_marker(marker);
    return false;
}

static void on_reply(void *context, redisReply *reply)
{
    struct marker *marker = context;
    if (!end_request(marker))
        return;
    enum redis_verdict verdict = reply ? redis_reply_verdict(reply) : REDIS_UNAVAILABLE;
    if (verdict == REDIS_DONE && redis_reply_is_array(reply, marker->asked->len)) {
        marker->pause_until_ms = 0;
        judge_reads(marker, reply);
        settle_writes(marker, reply);
    } else if (verdict == REDIS_DONE && reply->type == REDIS_REPLY_STRING) {
        marker_bind(marker, reply->str);
    } else if (verdict == REDIS_MOVED) {
        router_refresh_topology(marker->world->router);
    } else if (verdict != REDIS_UNAVAILABLE) {
        if (verdict != REDIS_ASK)
            note_refusal(marker, reply);
        judge_reads(marker, NULL);
    } else if (reply) {
        redis_link_drop(marker->node->link, reply->str);
    }
}

static char *key_on(const struct marker *marker, const struct node *node)
{
    const char *prefix = marker->world->key_prefix;
    return router_is_cluster(marker->world->router) ? g_strdup_printf("%s:{%s}", prefix, node->home_tag)
                                                    : shard_key(prefix, marker->number);
}

/* Follows a reshard. The connection is unbroken, so what was trusted still is. */
static void find_home(struct marker *marker)
{
    struct node *node = marker->node;
    uint64_t shard = watermark_name_shard(&node->slots);
    if (marker->key && shard == marker->shard)
        return;
    struct node *holder = marker->key ? router_owner_of(marker->world->router, marker->key_slot) : NULL;
    if (holder && holder->state == NODE_UP && holder->home_slot != marker->key_slot)
        redis_link_send(holder->link, REDIS_COMMAND(TEXT("UNLINK"), text_from(marker->key)), NULL, NULL);
    g_free(marker->key);
    marker->key = key_on(marker, node);
    marker->key_slot = node->home_slot;
    marker->shard = shard;
    FOR_EACH_ENTRY (entry, marker) {
        g_strlcpy(entry->stored, "*", sizeof entry->stored);
        entry->stored_offset = -1;
    }
}

/* These can change while the offset stays. */
static void follow_log(struct entry *entry)
{
    const struct progress_log *log = &entry->tracker->log;
    if (entry->rules_redone_ms != log->rules_redone_ms || entry->contents != log->contents)
        entry->stored_offset = -1;
    entry->rules_redone_ms = log->rules_redone_ms;
    entry->contents = log->contents;
}

static bool has_news(const struct entry *entry)
{
    return entry->state == ENTRY_TRUSTED &&
           entry->stored_offset != offset_tracker_done_position(entry->tracker).offset;
}

static void add_to_request(struct entry *entry, GArray *words)
{
    entry->offered[0] = '\0';
    if (entry->state == ENTRY_TRUSTED) {
        const struct watermark mark = {.position = offset_tracker_done_position(entry->tracker),
                                       .shard = entry->marker->shard,
                                       .rules_redone_ms = entry->rules_redone_ms,
                                       .contents = entry->contents};
        entry->offered_offset = mark.position.offset;
        watermark_format(&mark, entry->offered);
    }
    const struct text triple[] = {text_from(entry->field),
                                  *entry->offered ? text_from(entry->stored) : TEXT("*"),
                                  text_from(entry->offered)};
    g_array_append_vals(words, triple, G_N_ELEMENTS(triple));
    g_ptr_array_add(entry->marker->asked, entry);
}

static GArray *start_request(struct marker *marker, const char *script, const char *key)
{
    const struct text start[] = {TEXT("EVAL"), text_from(script), TEXT("1"), text_from(key)};
    g_ptr_array_set_size(marker->asked, 0);
    return g_array_append_vals(g_array_new(FALSE, FALSE, sizeof(struct text)), start, G_N_ELEMENTS(start));
}

static void send_request(struct marker *marker, GArray *words,
                         void (*answered)(void *marker, redisReply *reply))
{
    marker->is_asking = true;
    redis_link_send(marker->node->link, (struct redis_command){(struct text *)words->data, words->len},
                    answered, marker);
}

static void on_former_marks(void *context, redisReply *reply)
{
    static const char from_the_start[] = "1 0 0 0 0"; /* for a copy that is old, but won't say how old */
    struct marker *marker = context;
    if (!end_request(marker) || !reply || redis_reply_verdict(reply) == REDIS_UNAVAILABLE)
        return;
    for (unsigned i = 0; i < marker->asked->len; i++) {
        struct entry *entry = marker->asked->pdata[i];
        if (!entry)
            continue;
        judge(entry, redis_reply_is_array(reply, marker->asked->len) ? found_text(reply, i) : from_the_start);
        entry->stored[0] = '\0';
    }
}

static void on_former_key(void *context, const char *key, bool is_cut_short)
{
    struct marker *marker = context;
    if (!end_request(marker) || is_cut_short)
        return;
    g_autoptr(GArray) words = key ? start_request(marker, watermark_script(), key) : NULL;
    FOR_EACH_ENTRY (entry, marker) {
        if (entry->state == ENTRY_UNMARKED && key)
            add_to_request(entry, words);
        else if (entry->state == ENTRY_UNMARKED)
            judge(entry, "");
    }
    if (!key)
        return;
    /* A node that has loaded keys of a slot that it no longer serves takes itself to be importing it. */
    redis_link_send(marker->node->link, REDIS_COMMAND(TEXT("ASKING")), NULL, NULL);
    send_request(marker, words, on_former_marks);
}

static void on_data_set(void *context, redisReply *reply)
{
    struct marker *marker = context;
    if (!end_request(marker))
        return;
    if (!reply || redis_reply_verdict(reply) == REDIS_UNAVAILABLE) {
        marker->has_asked_data_set = false;
        return;
    }
    bool is_known = redis_reply_is_array(reply, 2);
    struct text name = is_known ? redis_reply_text(reply->element[0]) : TEXT("");
    marker->data_set = name.size > 0 ? XXH32(name.data, name.size, 0) : 0;
    marker->was_empty = is_known && reply->element[1]->integer == 1;
    marker_tick(marker);
}

static bool has_unmarked_entry(const struct marker *marker)
{
    FOR_EACH_ENTRY (entry, marker) {
        if (entry->state == ENTRY_UNMARKED)
            return true;
    }
    return false;
}

void marker_tick(struct marker *marker)
{
    if (marker->is_asking || marker->node->state != NODE_UP || g_hash_table_size(marker->entries) == 0)
        return;
    find_home(marker);
    if (!marker->has_asked_data_set) {
        marker->has_asked_data_set = true;
        g_autoptr(GArray) words = start_request(marker, data_set_script, marker->key);
        send_request(marker, words, on_data_set);
        return;
    }
    if (has_unmarked_entry(marker)) {
        g_autofree char *prefix = g_strconcat(marker->world->key_prefix, ":{", NULL);
        marker->is_asking = true;
        key_search_start(marker->node->link, prefix, marker->key, on_former_key, marker);
        return;
    }
    bool may_write = clock_monotonic_ms() >= marker->pause_until_ms;
    bool are_all_trusted = true;
    g_autofree char *script =
        g_strconcat(marker->server_id ? shard_check_script() : "", watermark_script(), NULL);
    g_autoptr(GArray) words = start_request(marker, script, marker->key);
    FOR_EACH_ENTRY (entry, marker) {
        follow_log(entry);
        are_all_trusted &= entry->state == ENTRY_TRUSTED;
        if (entry->state == ENTRY_DOUBTED ||
            (may_write && (has_news(entry) || entry == marker->last_written)))
            add_to_request(entry, words);
    }
    if (are_all_trusted)
        marker->owed_slots = marker->node->slots;
    slot_set_add_all(&marker->owed_slots, &marker->node->slots);
    if (marker->server_id)
        g_array_append_vals(words, (struct text[]){text_from(marker->server_id)}, 1);
    if (marker->asked->len > 0)
        send_request(marker, words, on_reply);
}

bool marker_is_settled(const struct marker *marker)
{
    if (marker->node->state != NODE_UP || marker->pause_until_ms > 0)
        return true;
    FOR_EACH_ENTRY (entry, marker) {
        if (has_news(entry))
            return false;
    }
    return true;
}

void marker_visit(struct marker *marker, marker_visitor *visit, void *context)
{
    if (marker->node->state != NODE_UP || !marker->world->key_prefix)
        return;
    find_home(marker);
    visit(context, marker->node->link, marker->key);
}

void marker_track(struct marker *marker, struct offset_tracker *tracker)
{
    struct entry *entry = g_new(struct entry, 1);
    *entry = (struct entry){.marker = marker, .tracker = tracker, .state = ENTRY_TRUSTED};
    partition_name_format(entry->field, tracker->topic, tracker->partition);
    doubt_entry(entry);
    g_hash_table_insert(marker->entries, tracker, entry);
}

void marker_forget(struct marker *marker, const struct offset_tracker *tracker)
{
    struct entry *entry = g_hash_table_lookup(marker->entries, tracker);
    drop_job(entry, entry->marker->world->source->cancel_redo);
    unsigned index;
    if (g_ptr_array_find(marker->asked, entry, &index))
        marker->asked->pdata[index] = NULL;
    if (marker->last_written == entry)
        marker->last_written = NULL;
    g_hash_table_remove(marker->entries, tracker);
}

struct marker *marker_new(const struct marker_world *world, struct node *node, unsigned number)
{
    struct marker *marker = g_new(struct marker, 1);
    *marker = (struct marker){.world = world,
                              .node = node,
                              .number = number,
                              .owed_slots = node->slots,
                              .entries = g_hash_table_new_full(offset_tracker_hash, NULL, NULL, g_free),
                              .asked = g_ptr_array_new()};
    return marker;
}

unsigned marker_number(const struct marker *marker)
{
    return marker->number;
}

void marker_retire(struct marker *marker)
{
    FOR_EACH_ENTRY (entry, marker)
        drop_job(entry, entry->marker->world->source->disown_redo);
    marker->node = NULL;
    if (!marker->is_asking) /* else its reply, which is about to fail, frees it */
        free_marker(marker);
}
