#include "worker/engine/redis/tracked_node.h"

#include "common/clock.h"
#include "common/pacer.h"
#include "common/redis/lease.h"
#include "common/redis/map.h"
#include "common/redis/scan.h"

/* Under the lease tables' name, because each tracked prefix costs Redis a comparison for every write. */
#define PROBE_KEY LEASE_TABLE ":probe"
/* Prefixes wait for each step of a table's scan, and Redis's other clients for the whole of one. */
#define LEASES_PER_STEP "4000"

struct tracked_node {
    struct tracking *tracking;
    const struct node *node;
    struct redis_link *notices, *questions;
    bool awaits_probe;

    bool is_surveyed;
    int64_t swaps;
    struct slot_set held;           /* owned or being imported */
    struct slot_set changed_tables; /* by slot; outside a Cluster, there is only that of slot 0 */

    struct arena scan_arena;
    struct text pattern; /* no data once the scan is over */
    char cursor[REDIS_CURSOR_SIZE];
    struct pacer pacer;
    int64_t step_keys;
    bool awaits_keys;
};

/* A question about one key. */
struct question {
    struct tracked_node *node;
    struct text key;
};

static void fail(struct tracked_node *node, bool is_refusal, const char *what, const char *detail)
{
    g_autofree char *reason =
        g_strdup_printf("%s %s%s", redis_link_address(node->notices).name, what, detail);
    node->tracking->broke(node->tracking->context, is_refusal, reason);
}

static void on_closed(void *node, const char *reason)
{
    fail(node, false, "has ended its notices: ", reason);
}

static void ask(struct tracked_node *node, struct redis_link *link, struct redis_command command,
                redis_handler *handler, void *context)
{
    node->tracking->awaited++;
    redis_link_send(link, command, handler, context);
}

/* Without a reply, the link is about to report its end. */
static bool is_answered(struct tracked_node *node, const redisReply *reply)
{
    if (!reply || node->tracking->is_broken)
        return false;
    if (--node->tracking->awaited == 0)
        timer_fire_within(node->tracking->next_step, 0);
    return true;
}

static bool is_accepted(struct tracked_node *node, const redisReply *reply)
{
    if (reply->type == REDIS_REPLY_ERROR)
        fail(node, redis_reply_verdict(reply) != REDIS_UNAVAILABLE,
             "refuses what the index needs: ", reply->str);
    return reply->type != REDIS_REPLY_ERROR;
}

static void on_done(void *node, redisReply *reply)
{
    if (is_answered(node, reply))
        is_accepted(node, reply);
}

static bool is_deletable(const struct tracking *tracking, struct text key)
{
    enum key_role role = protected_keys_role(tracking->protected_keys, key);
    return role == KEY_OF_APPLICATION || role == KEY_TAG;
}

static int table_of(const struct tracking *tracking, struct text key)
{
    return tracking->is_cluster ? redis_slot_of(key) : 0;
}

static void note_table_change(struct tracked_node *node, struct text key)
{
    slot_set_add(&node->changed_tables, table_of(node->tracking, key));
}

static void on_notice(void *context, redisReply *keys)
{
    struct tracked_node *node = context;
    struct tracking *tracking = node->tracking;
    /* It doesn't say which database, and a replica says the same before it loads a copy. */
    if (!redis_reply_is_array(keys, 0)) {
        fail(node, false, "has flushed a database", "");
        return;
    }
    for (size_t i = 0; !tracking->is_broken && i < keys->elements; i++) {
        struct text key = redis_reply_text(keys->element[i]);
        if (is_deletable(tracking, key))
            key_index_add_noticed(tracking->index, key);
        else if (text_is(key, PROBE_KEY))
            node->awaits_probe = false;
        else if (text_starts_with(key, TEXT(LEASE_TABLE)))
            note_table_change(node, key);
    }
    if (key_index_wants_checks(tracking->index))
        timer_fire_within(tracking->next_step, 0);
}

static int compare_texts(const void *left, const void *right)
{
    return key_name_compare((struct key_name){false, *(const struct text *)left},
                            (struct key_name){false, *(const struct text *)right});
}

/* Redis refuses prefixes that overlap. Java's length comes before the text, so all Java keys are tracked. */
static struct redis_command spell_tracking(const struct key_index *index, long long id, struct arena *arena)
{
    const struct index_summary summary = key_index_summary(index);
    size_t count = summary.root_count + 1;
    struct text *prefixes = ARENA_NEW(arena, struct text, count);
    for (size_t i = 0; i < summary.root_count; i++)
        prefixes[i] = summary.roots[i].name.is_java ? JAVA_STRING_HEADER : summary.roots[i].name.text;
    prefixes[summary.root_count] = TEXT(LEASE_TABLE);
    qsort(prefixes, count, sizeof *prefixes, compare_texts);

    const struct text start[] = {TEXT("CLIENT"),
                                 TEXT("TRACKING"),
                                 TEXT("ON"),
                                 TEXT("REDIRECT"),
                                 text_from(arena_format(arena, "%lld", id)),
                                 TEXT("BCAST")};
    struct text *words = arena_allocate(arena, sizeof start + 2 * count * sizeof *words);
    struct text *end = mempcpy(words, start, sizeof start);
    for (size_t i = 0; i < count; i++) {
        if (i > 0 && text_starts_with(prefixes[i], end[-1]))
            continue;
        *end++ = TEXT("PREFIX");
        *end++ = prefixes[i];
    }
    return (struct redis_command){words, (size_t)(end - words)};
}

/* In RESP2, notices are messages on a channel, which the connection redirects to itself. */
static void on_id(void *context, redisReply *reply)
{
    struct tracked_node *node = context;
    if (!is_answered(node, reply) || !is_accepted(node, reply))
        return;
    AUTO_ARENA(arena);
    ask(node, node->notices, spell_tracking(node->tracking->index, reply->integer, &arena), on_done, node);
    ask(node, node->notices, REDIS_COMMAND(TEXT("SUBSCRIBE"), TEXT("__redis__:invalidate")), on_done, node);
}

struct tracked_node *tracked_node_new(struct event_base *base, const struct redis_settings *settings,
                                      const struct node *node, struct tracking *tracking)
{
    struct address address = redis_link_address(node->link);
    struct tracked_node *tracked = g_new(struct tracked_node, 1);
    *tracked = (struct tracked_node){
        .tracking = tracking,
        .node = node,
        .notices = redis_link_new(base, settings, address, REDIS_DATA, on_closed, tracked),
        .questions = redis_link_new(base, settings, address, REDIS_DATA, on_closed, tracked)};
    redis_link_take_messages(tracked->notices, on_notice);
    ask(tracked, tracked->notices, REDIS_COMMAND(TEXT("CLIENT"), TEXT("ID")), on_id, tracked);
    return tracked;
}

void tracked_node_free(struct tracked_node *node)
{
    redis_link_free(node->notices);
    redis_link_free(node->questions);
    arena_free(&node->scan_arena);
    g_free(node);
}

bool tracked_node_is_of(const struct tracked_node *tracked, const struct node *node)
{
    return tracked->node == node;
}

static void on_probed(void *context, redisReply *reply)
{
    struct tracked_node *node = context;
    if (!is_answered(node, reply))
        return;
    if (redis_reply_verdict(reply) == REDIS_FULL)
        node->awaits_probe = false;
    else
        is_accepted(node, reply);
}

/* A proxy may accept the commands and pass on no notice, or lead the two connections to different servers. */
void tracked_node_probe(struct tracked_node *node)
{
    if (node->tracking->is_cluster)
        return;
    node->awaits_probe = true;
    ask(node, node->questions, REDIS_COMMAND(TEXT("HSET"), TEXT(PROBE_KEY), TEXT(""), TEXT("")), on_probed,
        node);
    ask(node, node->questions, REDIS_COMMAND(TEXT("UNLINK"), TEXT(PROBE_KEY)), on_done, node);
}

static void on_statistics(void *context, redisReply *reply)
{
    struct tracked_node *node = context;
    if (!is_answered(node, reply) || !is_accepted(node, reply))
        return;
    struct text line = redis_info_field(reply, "cmdstat_swapdb");
    int64_t swaps =
        text_starts_with(line, TEXT("calls=")) ? g_ascii_strtoll(line.data + strlen("calls="), NULL, 10) : 0;
    if (node->is_surveyed && swaps != node->swaps)
        fail(node, false, "has swapped databases", "");
    node->swaps = swaps;
    node->is_surveyed = true;
    slot_set_add(&node->held, 0);
}

static void on_slots(void *context, redisReply *reply)
{
    struct tracked_node *node = context;
    if (!is_answered(node, reply) || !is_accepted(node, reply))
        return;
    const struct own_slots slots = redis_own_slots_read(reply);
    for (size_t i = 0; i < G_N_ELEMENTS(node->held.words); i++) {
        uint64_t held = slots.owned.words[i] | slots.importing.words[i];
        if (node->is_surveyed)
            node->changed_tables.words[i] |= held & ~node->held.words[i];
        node->held.words[i] = held;
        node->tracking->owned.words[i] |= slots.owned.words[i];
        node->tracking->headed_for.words[i] |= held & ~slots.migrating.words[i];
    }
    node->is_surveyed = true;
}

/* Only CLUSTER NODES shows that a migration has begun: no epoch or field of CLUSTER INFO changes with it. */
void tracked_node_survey(struct tracked_node *node)
{
    if (node->tracking->is_cluster)
        ask(node, node->questions, REDIS_COMMAND(TEXT("CLUSTER"), TEXT("NODES")), on_slots, node);
    else
        ask(node, node->questions, REDIS_COMMAND(TEXT("INFO"), TEXT("commandstats")), on_statistics, node);
}

static void on_flushed(void *context, redisReply *reply)
{
    struct tracked_node *node = context;
    if (is_answered(node, reply) && is_accepted(node, reply) && node->awaits_probe)
        fail(node, true, "accepts CLIENT TRACKING but sends no notices", "");
}

void tracked_node_flush(struct tracked_node *node)
{
    ask(node, node->notices, REDIS_COMMAND(TEXT("PING")), on_flushed, node);
}

static struct question *new_question(struct tracked_node *node, struct text key)
{
    struct question *question = arena_allocate(&node->tracking->arena, sizeof *question);
    *question = (struct question){node, key};
    return question;
}

/* The question isn't one that Redis can answer for this key, here and now. */
static bool is_about_key(const redisReply *reply)
{
    enum redis_verdict verdict = redis_reply_verdict(reply);
    return verdict == REDIS_MOVED || verdict == REDIS_ASK || verdict == REDIS_KEY_REFUSED;
}

static void on_leases(void *context, redisReply *reply);

static void read_table(struct question *question, const char *cursor)
{
    struct tracked_node *node = question->node;
    if (node->tracking->is_cluster)
        ask(node, node->questions, REDIS_COMMAND(TEXT("ASKING")), on_done, node);
    struct text pattern =
        prefix_pattern(key_index_shared_start(node->tracking->index), &node->tracking->arena);
    ask(node, node->questions,
        REDIS_COMMAND(TEXT("HSCAN"), question->key, text_from(cursor), TEXT("MATCH"), pattern, TEXT("COUNT"),
                      TEXT(LEASES_PER_STEP)),
        on_leases, question);
}

static void on_leases(void *context, redisReply *reply)
{
    struct question *question = context;
    struct tracking *tracking = question->node->tracking;
    if (!is_answered(question->node, reply))
        return;
    if (is_about_key(reply)) {
        tracking->has_missed_table |= redis_reply_verdict(reply) != REDIS_KEY_REFUSED;
        return;
    }
    char cursor[REDIS_CURSOR_SIZE];
    struct error error;
    const redisReply *pairs =
        is_accepted(question->node, reply) ? redis_scan_read(reply, cursor, &error) : NULL;
    if (!pairs) {
        fail(question->node, true, "gives a malformed reply to HSCAN", "");
        return;
    }
    for (size_t i = 0; i < pairs->elements; i += 2) {
        struct text key = redis_reply_text(pairs->element[i]);
        tracking->has_met_leases |= is_deletable(tracking, key) &&
                                    key_index_add_leased(tracking->index, key, table_of(tracking, key));
    }
    if (strcmp(cursor, "0") != 0)
        read_table(question, cursor);
}

void tracked_node_read_leases(struct tracked_node *node)
{
    slot_set_add_all(&node->tracking->read_tables, &node->changed_tables);
    for (size_t i = 0; i < G_N_ELEMENTS(node->changed_tables.words); i++) {
        for (uint64_t *word = &node->changed_tables.words[i]; *word; *word &= *word - 1) {
            int slot = 64 * (int)i + __builtin_ctzll(*word);
            struct text table = node->tracking->is_cluster ? lease_table_of_slot(slot, &node->tracking->arena)
                                                           : TEXT(LEASE_TABLE);
            read_table(new_question(node, table), "0");
        }
    }
}

/* Only a slot's owner answers 0, and not while the slot migrates, so the key is then on no node. */
static void on_checked(void *context, redisReply *reply)
{
    const struct question *question = context;
    struct tracked_node *node = question->node;
    if (!is_answered(node, reply) || (!is_about_key(reply) && !is_accepted(node, reply)))
        return;
    bool is_gone = reply->type == REDIS_REPLY_INTEGER && reply->integer == 0;
    /* Its lease may have been forgotten while the table moved, and the table then gives it again. */
    if (key_index_end_check(node->tracking->index, question->key, is_gone) && node->tracking->has_met_leases)
        note_table_change(node, question->key);
}

void tracked_node_check_key(struct tracked_node *node, struct text key)
{
    ask(node, node->questions, REDIS_COMMAND(TEXT("EXISTS"), key), on_checked, new_question(node, key));
}

static void on_keys(void *context, redisReply *reply)
{
    struct tracked_node *node = context;
    struct tracking *tracking = node->tracking;
    if (!reply || tracking->is_broken || !is_accepted(node, reply))
        return;
    struct error error;
    const redisReply *keys = redis_scan_read(reply, node->cursor, &error);
    if (!keys) {
        fail(node, true, "can't be scanned: ", error.message);
        return;
    }
    for (size_t i = 0; i < keys->elements; i++) {
        if (is_deletable(tracking, redis_reply_text(keys->element[i])))
            key_index_add_scanned(tracking->index, redis_reply_text(keys->element[i]));
    }
    if (strcmp(node->cursor, "0") == 0)
        node->pattern = (struct text){0};
    node->step_keys = redis_scan_next_count(node->step_keys, keys, INT64_MAX);
    node->awaits_keys = false;
    timer_fire_within(tracking->next_step, 0);
}

void tracked_node_begin_scan(struct tracked_node *node, struct key_name prefix, int64_t keys_per_second)
{
    arena_reset(&node->scan_arena);
    node->pattern = prefix_pattern(prefix, &node->scan_arena);
    node->pacer = (struct pacer){.per_second = keys_per_second};
    node->step_keys = REDIS_SCAN_FIRST_COUNT;
    g_strlcpy(node->cursor, "0", sizeof node->cursor);
    slot_set_add_all(&node->changed_tables, &node->held);
    timer_fire_within(node->tracking->next_step, 0);
}

bool tracked_node_advance_scan(struct tracked_node *node, bool gives_up)
{
    if (node->awaits_keys || !node->pattern.data || gives_up)
        return !node->awaits_keys;
    int64_t now_ms = clock_monotonic_ms(), wait_ms = pacer_wait_ms(&node->pacer, now_ms);
    if (wait_ms > 0) {
        timer_fire_within(node->tracking->next_step, wait_ms);
        return false;
    }
    int64_t keys = pacer_piece(&node->pacer, node->step_keys);
    char count[24];
    g_snprintf(count, sizeof count, "%" G_GINT64_FORMAT, keys);
    pacer_spend(&node->pacer, keys, now_ms);
    node->awaits_keys = true;
    redis_link_send(node->questions,
                    REDIS_COMMAND(TEXT("SCAN"), text_from(node->cursor), TEXT("MATCH"), node->pattern,
                                  TEXT("COUNT"), text_from(count)),
                    on_keys, node);
    return false;
}
