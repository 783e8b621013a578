#include "worker/engine/marker/marker.h"

#include <inttypes.h>
#include <xxhash.h>

#include "common/embed.h"
#include "common/hash_table.h"
#include "common/metrics.h"
#include "common/redis/scan.h"
#include "worker/engine/marker/protocol.h"
#include "worker/engine/marker/shard_finder.h"

EMBED_TEXT(arrival_check_script, "worker/engine/marker/arrival_check.lua");
EMBED_TEXT(data_set_script, "worker/engine/marker/data_set.lua");

METRIC(redos_metric, METRIC_COUNTER, "invalidate_redos_total",
       "Times that a Redis node had lost deletes, so the worker repeated them.");
METRIC(failures_metric, METRIC_COUNTER, "invalidate_marker_failures_total",
       "Times that Redis refused to read or write a marker. Without one, only `redo_window` is redone after "
       "a failover.");

struct marker {
    const struct marker_context *world;
    struct marker_protocol protocol;
    struct node *node;
    char *server_id; /* NULL if unknown */
    char *key;
    int key_slot;
    bool is_asking;
    char cursor[REDIS_CURSOR_SIZE]; /* of the search for a former key */
};

static void on_redone(void *context, int64_t offsets);

static void drop_job(struct marker_entry *entry, void (*drop)(struct redo_job *))
{
    if (entry->job)
        drop(g_steal_pointer(&entry->job));
}

static void carry_out_actions(struct marker *marker)
{
    const struct change_source *source = marker->world->source;
    GArray *actions = marker->protocol.actions;
    for (unsigned i = 0; i < actions->len; i++) {
        struct marker_action *action = &g_array_index(actions, struct marker_action, i);
        drop_job(action->entry, source->cancel_redo);
        action->redo.done = on_redone;
        action->redo.context = action->entry;
        if (action->starts_redo)
            action->entry->job = source->start_redo(source->context, &action->redo);
    }
    g_array_set_size(actions, 0);
}

static void on_redone(void *context, int64_t offsets)
{
    struct marker_entry *entry = context;
    struct marker *marker = entry->marker;
    entry->job = NULL;
    int64_t redone = marker_protocol_on_redone(&marker->protocol, entry, offsets);
    carry_out_actions(marker);
    if (redone == 0)
        return;
    log_info("invalidate: redid the deletes of %" PRId64 " messages that Redis at %s may have lacked", redone,
             marker->node->name);
    series_add(metric_series(&redos_metric), 1);
}

void marker_doubt(struct marker *marker)
{
    marker_protocol_on_doubt(&marker->protocol, clock_now());
    carry_out_actions(marker);
}

void marker_bind(struct marker *marker, const char *server_id)
{
    if (marker->server_id && strcmp(marker->server_id, server_id) != 0)
        marker_doubt(marker);
    g_free(marker->server_id);
    marker->server_id = g_strdup(server_id);
}

/* Returns whether there is an answer to act on. */
static bool end_request(struct marker *marker, const redisReply *reply)
{
    marker->is_asking = false;
    return reply && redis_reply_verdict(reply) != REDIS_UNAVAILABLE;
}

static void send_request(struct marker *marker, struct redis_command command, redis_handler *answered)
{
    marker->is_asking = true;
    redis_link_send(marker->node->link, command, answered, marker);
}

/* With a `server_id`, nothing is done on any other server. */
static void exchange_marks(struct marker *marker, const char *key, const char *server_id,
                           redis_handler *answered)
{
    const GPtrArray *asked = marker->protocol.asked;
    const char *check = server_id                     ? shard_check_script()
                        : marker->protocol.is_cluster ? arrival_check_script
                                                      : "";
    g_autofree char *script = g_strconcat(check, watermark_script(), NULL);
    g_autoptr(GArray) words = g_array_new(false, false, sizeof(struct text));
    g_array_append_vals(words, (struct text[]){TEXT("EVAL"), text_from(script), TEXT("1"), text_from(key)},
                        4);
    for (unsigned i = 0; i < asked->len; i++) {
        const struct marker_entry *entry = asked->pdata[i];
        const char *expected = *entry->offered && entry->is_stored_known ? entry->stored : "*";
        g_array_append_vals(
            words, (struct text[]){text_from(entry->field), text_from(expected), text_from(entry->offered)},
            3);
    }
    if (server_id)
        g_array_append_vals(words, (struct text[]){text_from(server_id)}, 1);
    send_request(marker, (struct redis_command){(struct text *)words->data, words->len}, answered);
}

/* For g_free. NULL unless the reply has them. */
static const char **marks_in(const struct marker *marker, const redisReply *reply)
{
    size_t count = marker->protocol.asked->len;
    const char **found = redis_reply_is_array(reply, count) ? g_new(const char *, count + 1) : NULL;
    for (size_t i = 0; found && i < count; i++)
        found[i] = redis_reply_text(reply->element[i]).data;
    return found;
}

static void note_refusal(struct marker *marker, const redisReply *reply)
{
    if (marker->protocol.pause_until_ms == 0)
        log_error("invalidate: Redis at %s refuses the marker, so only redo_window can be redone after a "
                  "failover: %s",
                  marker->node->name, redis_reply_text(reply).data);
    marker_protocol_on_refusal(&marker->protocol, clock_now());
    series_add(metric_series(&failures_metric), 1);
    g_clear_pointer(&marker->server_id, g_free); /* it may be the check that is refused */
}

static void on_marks(void *context, redisReply *reply)
{
    struct marker *marker = context;
    if (reply && redis_reply_verdict(reply) == REDIS_UNAVAILABLE)
        redis_link_drop(marker->node->link, reply->str);
    if (!end_request(marker, reply))
        return;
    enum redis_verdict verdict = redis_reply_verdict(reply);
    g_autofree const char **found = marks_in(marker, reply);
    if (reply->type == REDIS_REPLY_STRING) {
        marker_bind(marker, reply->str);
    } else if (verdict == REDIS_MOVED) {
        router_refresh_topology(marker->world->router);
    } else {
        if (!found && verdict != REDIS_ASK)
            note_refusal(marker, reply);
        marker_protocol_on_marks(&marker->protocol, found, clock_now());
        carry_out_actions(marker);
    }
}

static void on_former_marks(void *context, redisReply *reply)
{
    struct marker *marker = context;
    if (!end_request(marker, reply))
        return;
    g_autofree const char **found = marks_in(marker, reply);
    marker_protocol_on_former_marks(&marker->protocol, found);
    carry_out_actions(marker);
}

static void scan_for_former_key(struct marker *marker);

/* A node that refuses SCAN has no such key. */
static void on_keys(void *context, redisReply *reply)
{
    struct marker *marker = context;
    if (!end_request(marker, reply))
        return;
    struct error unused;
    const redisReply *keys = redis_scan_read(reply, marker->cursor, &unused);
    const char *former = NULL;
    for (size_t i = 0; keys && i < keys->elements; i++)
        former = strcmp(keys->element[i]->str, marker->key) != 0 ? keys->element[i]->str : former;
    if (keys && !former && strcmp(marker->cursor, "0") != 0) {
        scan_for_former_key(marker);
        return;
    }
    marker_protocol_on_former_key(&marker->protocol, former);
    carry_out_actions(marker);
    if (!former)
        return;
    /* A node that has loaded keys of a slot that it no longer serves takes itself to be importing it. */
    redis_link_send(marker->node->link, REDIS_COMMAND(TEXT("ASKING")), NULL, NULL);
    exchange_marks(marker, former, NULL, on_former_marks);
}

static void scan_for_former_key(struct marker *marker)
{
    AUTO_ARENA(arena);
    struct text pattern =
        redis_scan_pattern(text_from(arena_format(&arena, "%s:{", marker->world->key_prefix)), &arena);
    send_request(marker,
                 REDIS_COMMAND(TEXT("SCAN"), text_from(marker->cursor), TEXT("MATCH"), pattern, TEXT("COUNT"),
                               TEXT("1000")),
                 on_keys);
}

static void on_data_set(void *context, redisReply *reply)
{
    struct marker *marker = context;
    if (!end_request(marker, reply))
        return;
    bool is_known = redis_reply_is_array(reply, 3);
    marker->protocol.was_promoted = is_known && reply->element[2]->integer == 1;
    struct text name = is_known ? redis_reply_text(reply->element[0]) : TEXT("");
    marker_protocol_on_data_set(&marker->protocol, name.size > 0 ? XXH32(name.data, name.size, 0) : 0,
                                is_known && reply->element[1]->integer == 1);
    marker_tick(marker);
}

/* Follows a reshard. */
static void find_home(struct marker *marker)
{
    const struct marker_context *world = marker->world;
    struct node *node = marker->node;
    uint64_t shard = watermark_name_shard(&node->slots);
    if (marker->key && shard == marker->protocol.shard)
        return;
    struct node *holder = marker->key ? router_owner_of(world->router, marker->key_slot) : NULL;
    if (holder && holder->state == NODE_UP && holder->home_slot != marker->key_slot)
        redis_link_send(holder->link, REDIS_COMMAND(TEXT("UNLINK"), text_from(marker->key)), NULL, NULL);
    g_free(marker->key);
    marker->key = router_is_cluster(world->router)
                      ? g_strdup_printf("%s:{%s}", world->key_prefix, node->home_tag)
                      : shard_key(world->key_prefix, marker->protocol.number);
    marker->key_slot = node->home_slot;
    marker_protocol_on_reshard(&marker->protocol, shard);
}

void marker_tick(struct marker *marker)
{
    if (marker->is_asking || marker->node->state != NODE_UP ||
        g_hash_table_size(marker->protocol.entries) == 0)
        return;
    find_home(marker);
    marker->protocol.is_cluster = router_is_cluster(marker->world->router);
    enum marker_request request = marker_protocol_on_tick(&marker->protocol, clock_now());
    g_strlcpy(marker->cursor, "0", sizeof marker->cursor);
    if (request == MARKER_ASKS_DATA_SET)
        send_request(
            marker,
            REDIS_COMMAND(TEXT("EVAL"), text_from(data_set_script), TEXT("1"), text_from(marker->key)),
            on_data_set);
    else if (request == MARKER_ASKS_FORMER_KEY)
        scan_for_former_key(marker);
    else if (request == MARKER_ASKS_MARKS)
        exchange_marks(marker, marker->key, marker->server_id, on_marks);
}

bool marker_is_settled(const struct marker *marker)
{
    return marker->node->state != NODE_UP || !marker_protocol_has_news(&marker->protocol);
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
    marker_protocol_track(&marker->protocol, tracker, clock_now())->marker = marker;
}

void marker_forget(struct marker *marker, const struct offset_tracker *tracker)
{
    struct marker_entry *entry = g_hash_table_lookup(marker->protocol.entries, tracker);
    drop_job(entry, marker->world->source->cancel_redo);
    marker_protocol_forget(&marker->protocol, entry);
}

struct marker *marker_new(const struct marker_context *world, struct node *node, unsigned number)
{
    struct marker *marker = g_new(struct marker, 1);
    *marker = (struct marker){.world = world,
                              .protocol = {.redo_window_ms = world->redo_window_ms,
                                           .number = number,
                                           .slots = &node->slots,
                                           .migrating_slots = router_migrating_slots(world->router)},
                              .node = node};
    marker_protocol_init(&marker->protocol);
    return marker;
}

unsigned marker_number(const struct marker *marker)
{
    return marker->protocol.number;
}

/* A node that is new, as after a failover, reads its own mark. One that is known doesn't look again. */
static bool has_known_heir(const struct marker *marker)
{
    const GPtrArray *nodes = router_nodes(marker->world->router);
    for (unsigned i = 0; i < nodes->len; i++) {
        const struct node *node = nodes->pdata[i];
        for (int kind = 0; kind < SOURCE_KINDS; kind++) {
            if (node->markers[kind] && slot_sets_overlap(&node->slots, &marker->protocol.owed_slots))
                return true;
        }
    }
    return false;
}

void marker_retire(struct marker *marker)
{
    g_assert(!marker->is_asking);
    if (has_known_heir(marker))
        marker_protocol_on_drained(&marker->protocol);
    carry_out_actions(marker);
    FOR_EACH_VALUE (struct marker_entry, entry, marker->protocol.entries)
        drop_job(entry, marker->world->source->disown_redo);
    marker_protocol_clear(&marker->protocol);
    g_free(marker->server_id);
    g_free(marker->key);
    g_free(marker);
}
