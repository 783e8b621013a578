#include "worker/engine/redis/scanner.h"

#include "common/clock.h"
#include "common/log.h"
#include "common/pacer.h"
#include "common/redis/map.h"
#include "common/redis/scan.h"
#include "worker/engine/pending/batcher.h"
#include "worker/engine/pending/tally.h"
#include "worker/engine/redis/revocation.h"
#include "worker/engine/redis/sweep_set.h"

enum { SHOWN_KEY_BYTES = 200 };

/* In a Cluster, a key can move to a node that was already scanned. So each node is asked for its slots and
 * migrations before its scan, and again once every scan is over. */
enum scan_step { SCAN_BEFORE, SCAN_KEYS, SCAN_SCANNED, SCAN_AFTER, SCAN_DONE };

/* A key that was found, and whose fields have yet to be searched. */
struct found_hash {
    const struct sweep_share *share;
    char cursor[REDIS_CURSOR_SIZE];
    size_t key_size;
    char key[];
};

struct scan {
    struct scanner *scanner;
    struct node *node; /* NULL once it is lost */
    enum scan_step step;
    bool is_waiting;         /* for a reply, or for the keys that it found to be deleted */
    struct op_batch *found;  /* while those keys are being deleted */
    struct row_check *check; /* of those that may be spared, before any is deleted */
    char cursor[REDIS_CURSOR_SIZE];
    GQueue hashes; /* of struct found_hash; they come before the next step */
    int64_t step_keys;
    struct own_slots *slots_before;
    struct pacer pacer;
};

struct scanner {
    struct sweeper_options options;
    struct batcher *batcher;
    struct timer *next_step;
    struct pacer deletes;
    struct scanner_report report;
    struct sweep_revocation revocation;

    struct sweep_set *set; /* of the pass under way */
    struct scan *scans;
    size_t scan_count;
    size_t left_keys;
    const struct rule_tally *left_by;
};

static void resume(void *context)
{
    struct scan *scan = context;
    scan->is_waiting = false;
    scan->found = NULL;
    timer_fire_within(scan->scanner->next_step, 0);
}

static void give_up(struct scan *scan)
{
    if (scan->found) { /* they may wait for as long as the node is down */
        scan->found->finished = NULL;
        resume(scan);
    }
    g_queue_clear_full(&scan->hashes, g_free);
    scan->node = NULL;
    scan->step = SCAN_DONE;
    scan->scanner->report.is_incomplete = true;
}

static void on_slots(void *context, redisReply *reply)
{
    struct scan *scan = context;
    resume(scan);
    if (!reply || !scan->node)
        return;
    const struct own_slots slots = redis_own_slots_read(reply);
    if (scan->step == SCAN_BEFORE) {
        scan->slots_before = g_memdup2(&slots, sizeof slots);
        scan->step = SCAN_KEYS;
        return;
    }
    scan->scanner->report.is_incomplete |=
        memcmp(&slots, scan->slots_before, sizeof slots) != 0 ||
        memcmp(&slots, &(struct own_slots){.owned = slots.owned}, sizeof slots) != 0;
    scan->step = SCAN_DONE;
}

/* The second pass meets the same keys again. */
static void note_left_key(struct scanner *scanner, const struct delete_op *sweep, struct text key)
{
    if (sweep->stage == OP_SECOND)
        return;
    tally_count_left_key(sweep->tally);
    if (scanner->left_keys++ > 0)
        return;
    g_free(scanner->report.last_left_key);
    scanner->report.last_left_key = g_utf8_make_valid(key.data, (gssize)MIN(key.size, SHOWN_KEY_BYTES));
    scanner->left_by = sweep->tally;
}

static void note_left_field(struct scanner *scanner, const struct delete_op *sweep, struct text key,
                            struct text field)
{
    g_autoptr(GString) both = g_string_new_len(key.data, (gssize)key.size);
    g_string_append_len(g_string_append(both, ", field "), field.data, (gssize)field.size);
    note_left_key(scanner, sweep, (struct text){both->str, both->len});
}

static void report_left_keys(struct scanner *scanner)
{
    if (scanner->left_keys > 0)
        log_warning("invalidate: a sweep left %zu key(s) that may not be the rule's, such as \"%s\" for rule "
                    "%s; if they are, they are stale: set `on_truncate: sweep_all` and replay. If not, give "
                    "the rule's `columns` their types",
                    scanner->left_keys, scanner->report.last_left_key, scanner->left_by->name);
    scanner->left_keys = 0;
}

static void add_delete(struct scanner *scanner, const struct delete_op *sweep, struct text key,
                       struct text hash_field)
{
    const struct delete_op model = {.kind = hash_field.data ? OP_DELETE_FIELD : OP_DELETE,
                                    .slot = router_slot_of(scanner->options.router, key),
                                    .is_swept = true,
                                    .has_no_lease = true,
                                    .tally = sweep->tally,
                                    .detail = hash_field};
    batcher_add(scanner->batcher, &model, (struct op_target){key, sweep->target.range, sweep->target.offset});
}

static void delete_share(void *scanner, const struct sweep_share *share, struct text key,
                         struct text hash_field)
{
    add_delete(scanner, share->sweep, key, hash_field);
}

static void take_share(struct scan *scan, const struct sweep_share *share, struct text key,
                       struct text hash_field)
{
    struct row_checker *rows = scan->scanner->options.rows;
    if (share->sparing.size == 0 || !rows) {
        delete_share(scan->scanner, share, key, hash_field);
        return;
    }
    if (!scan->check)
        scan->check = row_check_new(rows);
    row_check_add(scan->check, share, key, hash_field);
}

static void take_key(void *context, const struct sweep_share *share, struct text key)
{
    struct scan *scan = context;
    if (!share->fields) {
        take_share(scan, share, key, share->hash_field);
        return;
    }
    struct found_hash *hash = g_malloc(sizeof *hash + key.size);
    *hash = (struct found_hash){share, "0", key.size};
    memcpy(hash->key, key.data, key.size);
    g_queue_push_tail(&scan->hashes, hash);
}

static void submit_deletes(struct scan *scan)
{
    struct scanner *scanner = scan->scanner;
    struct op_queue ops = {0};
    int64_t count = (int64_t)batcher_count(scanner->batcher);
    scanner->report.deleted += count;
    pacer_spend(&scanner->deletes, count, clock_monotonic_ms());
    struct op_batch *batch = batcher_seal(scanner->batcher, &ops);
    if (!batch)
        return;
    scan->is_waiting = true;
    scan->found = batch;
    batch->finished = resume;
    batch->context = scan;
    for (struct delete_op *op; (op = op_queue_pop(&ops));)
        router_submit(scanner->options.router, op);
    router_flush(scanner->options.router);
}

static void delete_found(struct scan *scan, const redisReply *keys)
{
    struct scanner *scanner = scan->scanner;
    for (size_t i = 0; i < keys->elements; i++) {
        struct text key = redis_reply_text(keys->element[i]);
        struct error unused;
        if (!protected_keys_check(scanner->options.protected_keys, key, &unused))
            continue;
        const struct delete_op *in_doubt = sweep_set_match(scanner->set, key, take_key, scan);
        if (in_doubt)
            note_left_key(scanner, in_doubt, key);
    }
    submit_deletes(scan);
}

static void note_trouble(struct scanner *scanner, const struct node *node, const redisReply *reply,
                         const char *reason)
{
    /* Proxies have wordings of their own, both for this and for a shard that is away. */
    const char *answer = redis_reply_text(reply).data;
    scanner->report.is_refused |=
        reply->type != REDIS_REPLY_ERROR || strcasestr(answer, "command") || strcasestr(answer, "support");
    if (scanner->report.trouble)
        return;
    scanner->report.trouble = g_strdup_printf("a sweep is stuck at %s, because %s", node->name, reason);
    log_error("invalidate: %s", scanner->report.trouble);
}

static void on_keys(void *context, redisReply *reply)
{
    struct scan *scan = context;
    resume(scan);
    if (!reply || !scan->node)
        return;
    struct error error;
    const redisReply *keys = redis_scan_read(reply, scan->cursor, &error);
    if (!keys) {
        note_trouble(scan->scanner, scan->node, reply, error.message);
        give_up(scan);
        return;
    }
    scan->scanner->report.steps++;
    scan->step_keys =
        redis_scan_next_count(scan->step_keys, keys, pacer_piece(&scan->scanner->deletes, INT64_MAX));
    if (strcmp(scan->cursor, "0") == 0)
        scan->step = scan->slots_before ? SCAN_SCANNED : SCAN_DONE;
    delete_found(scan, keys);
}

static void on_fields(void *context, redisReply *reply)
{
    struct scan *scan = context;
    struct scanner *scanner = scan->scanner;
    resume(scan);
    if (!reply || !scan->node)
        return;
    struct found_hash *hash = g_queue_peek_head(&scan->hashes);
    const struct text key = {hash->key, hash->key_size};
    struct error error;
    const redisReply *pairs = redis_scan_read(reply, hash->cursor, &error);
    for (size_t i = 0; pairs && i < pairs->elements; i += 2) {
        struct text field = redis_reply_text(pairs->element[i]);
        if (sweep_share_has_field(hash->share, field))
            take_share(scan, hash->share, key, field);
        else if (sweep_share_may_have_field(hash->share, field))
            note_left_field(scanner, hash->share->sweep, key, field);
    }
    enum redis_verdict verdict = redis_reply_verdict(reply);
    if (pairs) {
        scanner->report.steps++;
        pacer_spend(&scan->pacer, (int64_t)pairs->elements / 2, clock_monotonic_ms());
    } else if (g_str_has_prefix(redis_reply_text(reply).data, "NOPERM ")) {
        add_delete(scanner, hash->share->sweep, key, (struct text){0}); /* no field may stay stale */
    } else if (verdict != REDIS_KEY_REFUSED) { /* which leaves WRONGTYPE: it is no hash */
        if (verdict == REDIS_FAILED || verdict == REDIS_DONE)
            note_trouble(scanner, scan->node, reply, error.message);
        scanner->report.is_incomplete = true;
    }
    bool is_searched = !pairs || strcmp(hash->cursor, "0") == 0;
    g_autofree void *searched = is_searched ? g_queue_pop_head(&scan->hashes) : NULL;
    submit_deletes(scan);
}

static void on_checked(void *context)
{
    struct scan *scan = context;
    resume(scan);
    if (scan->node) {
        row_check_visit_stale(scan->check, delete_share, scan->scanner);
        submit_deletes(scan);
    }
    g_clear_pointer(&scan->check, row_check_free);
}

static void take_step(struct scan *scan)
{
    struct scanner *scanner = scan->scanner;
    const struct found_hash *hash = g_queue_peek_head(&scan->hashes);
    if (!hash && scan->step != SCAN_KEYS) {
        scan->is_waiting = true;
        redis_link_send(scan->node->link, REDIS_COMMAND(TEXT("CLUSTER"), TEXT("NODES")), on_slots, scan);
        return;
    }
    int64_t now_ms = clock_monotonic_ms();
    int64_t wait_ms = MAX(pacer_wait_ms(&scan->pacer, now_ms), pacer_wait_ms(&scanner->deletes, now_ms));
    if (wait_ms > 0) {
        timer_fire_within(scanner->next_step, wait_ms);
        return;
    }
    scan->is_waiting = true;
    if (hash) {
        redis_link_send(scan->node->link,
                        REDIS_COMMAND(TEXT("HSCAN"), ((struct text){hash->key, hash->key_size}),
                                      text_from(hash->cursor), TEXT("COUNT"), TEXT("32")),
                        on_fields, scan);
        return;
    }
    int64_t keys = pacer_piece(&scan->pacer, scan->step_keys);
    char count[24];
    g_snprintf(count, sizeof count, "%" G_GINT64_FORMAT, keys);
    pacer_spend(&scan->pacer, keys, now_ms);
    scanner->report.examined += keys;
    redis_link_send(scan->node->link,
                    REDIS_COMMAND(TEXT("SCAN"), text_from(scan->cursor), TEXT("MATCH"),
                                  sweep_set_pattern(scanner->set), TEXT("COUNT"), text_from(count)),
                    on_keys, scan);
}

void scanner_begin(struct scanner *scanner, struct op_queue *waiting)
{
    const GPtrArray *nodes = router_nodes(scanner->options.router);
    scanner->report.examined = scanner->report.deleted = 0;
    scanner->report.is_refused = false;
    scanner->report.is_under_way = true;
    scanner->set = sweep_set_take(waiting);
    scanner->report.is_incomplete = nodes->len == 0;
    struct text leased =
        sweep_set_has_only_prefixes(scanner->set) ? sweep_set_pattern(scanner->set) : (struct text){0};
    scanner->scan_count = nodes->len;
    scanner->scans = g_new(struct scan, nodes->len);
    for (unsigned i = 0; i < nodes->len; i++) {
        struct scan *scan = &scanner->scans[i];
        *scan = (struct scan){.scanner = scanner,
                              .node = nodes->pdata[i],
                              .step = router_is_cluster(scanner->options.router) ? SCAN_BEFORE : SCAN_KEYS,
                              .cursor = "0",
                              .step_keys = pacer_piece(&scanner->deletes, REDIS_SCAN_FIRST_COUNT),
                              .pacer = {.per_second = scanner->options.keys_per_second}};
        if (scan->node->state != NODE_UP)
            give_up(scan);
        else
            revocation_send_for_node(scan->node, router_is_cluster(scanner->options.router), leased,
                                     &scanner->revocation);
    }
}

static void drop_pass(struct scanner *scanner, struct op_queue *sweeps)
{
    for (size_t i = 0; i < scanner->scan_count; i++) {
        g_queue_clear_full(&scanner->scans[i].hashes, g_free);
        g_free(scanner->scans[i].slots_before);
        g_clear_pointer(&scanner->scans[i].check, row_check_free);
    }
    sweep_set_free(g_steal_pointer(&scanner->set), sweeps);
    g_clear_pointer(&scanner->scans, g_free);
    scanner->scan_count = 0;
    scanner->report.is_under_way = false;
}

void scanner_end(struct scanner *scanner, bool is_repeated, struct op_queue *sweeps)
{
    drop_pass(scanner, sweeps);
    if (!is_repeated)
        g_clear_pointer(&scanner->report.trouble, g_free);
    report_left_keys(scanner);
}

static bool have_all_reached(const struct scanner *scanner, enum scan_step step)
{
    for (size_t i = 0; i < scanner->scan_count; i++) {
        if (scanner->scans[i].step < step || scanner->scans[i].is_waiting || scanner->scans[i].hashes.head ||
            scanner->scans[i].check)
            return false;
    }
    return true;
}

bool scanner_advance(struct scanner *scanner)
{
    bool are_all_scanned = have_all_reached(scanner, SCAN_SCANNED);
    for (struct scan *scan = scanner->scans; scan < scanner->scans + scanner->scan_count; scan++) {
        if (scan->step == SCAN_SCANNED && are_all_scanned)
            scan->step = SCAN_AFTER;
        if (!scan->is_waiting && scan->check) {
            scan->is_waiting = true;
            row_check_start(scan->check, on_checked, scan);
        }
        if (!scan->is_waiting &&
            (scan->hashes.head || (scan->step != SCAN_SCANNED && scan->step != SCAN_DONE)))
            take_step(scan);
    }
    return have_all_reached(scanner, SCAN_DONE);
}

void scanner_lose_node(struct scanner *scanner, const struct node *node)
{
    for (size_t i = 0; i < scanner->scan_count; i++) {
        if (scanner->scans[i].node == node)
            give_up(&scanner->scans[i]);
    }
    timer_fire_within(scanner->next_step, 0);
}

const struct scanner_report *scanner_report(const struct scanner *scanner)
{
    return &scanner->report;
}

struct scanner *scanner_new(const struct sweeper_options *options, int64_t deletes_per_second,
                            struct timer *next_step)
{
    struct scanner *scanner = g_new(struct scanner, 1);
    *scanner = (struct scanner){.options = *options,
                                .revocation = {.has_failed = &scanner->report.is_incomplete},
                                .batcher = batcher_new(options->budget, options->most_targets_per_op),
                                .next_step = next_step,
                                .deletes.per_second = deletes_per_second};
    return scanner;
}

void scanner_free(struct scanner *scanner, struct op_queue *sweeps)
{
    if (scanner->set)
        drop_pass(scanner, sweeps);
    batcher_free(scanner->batcher);
    g_free(scanner->report.trouble);
    g_free(scanner->report.last_left_key);
    g_free(scanner);
}
