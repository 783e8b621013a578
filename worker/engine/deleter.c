#include "worker/engine/deleter.h"

#include "common/config/reader.h"
#include "common/loop.h"
#include "common/timer.h"
#include "worker/engine/engine.h"
#include "worker/engine/pending/batcher.h"

enum { POLL_MS = 5, MOST_TARGETS_PER_BATCH = 4096 };

struct delete_request {
    struct effect *effects; /* those that are not yet submitted */
    size_t count;
    const char *refusal;
};

struct deleter {
    const struct configuration *configuration;
    const struct invalidate_settings *settings;
    struct deleter_options options;
    struct arena arena;
    GArray *requests;
};

/* The engine takes a request's number for the offset of a message. */
struct run {
    struct deleter *deleter;
    struct event_base *base;
    struct engine engine;
    struct pending_range *range;
    struct batcher *batcher;
    struct rule_tally *tally;
    struct timer *poll;
    struct stall_watch stall;
    size_t next_request;
    bool is_done;
    struct error *error;
};

static const struct invalidate_settings *default_settings(struct arena *arena)
{
    struct invalidate_settings *settings = ARENA_NEW(arena, struct invalidate_settings, 1);
    struct error error;
    if (!config_read("invalidate", TEXT("{}"), &invalidate_section, settings, arena, &error))
        g_error("%s", error.message);
    return settings;
}

struct deleter *deleter_new(const struct configuration *configuration, const struct deleter_options *options)
{
    struct deleter *deleter = g_new(struct deleter, 1);
    *deleter = (struct deleter){.configuration = configuration,
                                .settings = invalidate_settings_of(configuration),
                                .options = *options,
                                .requests = g_array_new(FALSE, FALSE, sizeof(struct delete_request))};
    if (!deleter->settings)
        deleter->settings = default_settings(&deleter->arena);
    return deleter;
}

void deleter_free(struct deleter *deleter)
{
    if (!deleter)
        return;
    g_array_unref(deleter->requests);
    arena_free(&deleter->arena);
    g_free(deleter);
}

static struct delete_request *request_at(const struct deleter *deleter, size_t number)
{
    return &g_array_index(deleter->requests, struct delete_request, number);
}

size_t deleter_add(struct deleter *deleter, const struct effect *effects, size_t count)
{
    struct delete_request request = {ARENA_NEW(&deleter->arena, struct effect, count), count, NULL};
    for (size_t i = 0; i < count; i++) {
        request.effects[i] = effects[i];
        request.effects[i].key = arena_copy(&deleter->arena, effects[i].key);
        request.effects[i].field = arena_copy(&deleter->arena, effects[i].field);
    }
    return g_array_append_val(deleter->requests, request)->len - 1;
}

size_t deleter_bytes(const struct deleter *deleter)
{
    return deleter->arena.reserved;
}

static void note_refusal(struct deleter *deleter, size_t number, const char *reason)
{
    struct delete_request *request = request_at(deleter, number);
    if (!request->refusal)
        request->refusal = arena_copy(&deleter->arena, text_from(reason)).data;
}

const char *deleter_refusal(const struct deleter *deleter, size_t request)
{
    return request_at(deleter, request)->refusal;
}

static void on_refused(void *deleter, const struct dead_letter *letter)
{
    note_refusal(deleter, (size_t)letter->offset, letter->reason);
}

/* A batch drops duplicates, so two requests never share one: each must hear of its own refusals. */
static void submit_batch(struct run *run)
{
    struct delete_request *request = request_at(run->deleter, run->next_request);
    for (size_t left = MIN(request->count, MOST_TARGETS_PER_BATCH); left > 0; left--, request->count--) {
        const struct effect *effect = request->effects++;
        const struct delete_op model =
            delete_op_model_of(effect, router_slot_of(run->engine.router, effect->key), run->tally);
        struct error error;
        if (effect->kind == EFFECT_PREFIX ||
            protected_keys_check(&run->engine.protected_keys, effect->key, &error))
            batcher_add(run->batcher, &model,
                        (struct op_target){effect->key, run->range, (int64_t)run->next_request});
        else
            note_refusal(run->deleter, run->next_request, error.message);
    }
    run->next_request += request->count == 0;
    struct op_queue ops = {0};
    batcher_seal(run->batcher, &ops);
    double_delete_submit(run->engine.double_delete, &ops);
}

static void advance(void *context)
{
    struct run *run = context;
    const struct deleter *deleter = run->deleter;
    while (run->next_request < deleter->requests->len && !run->engine.is_held)
        submit_batch(run);
    run->is_done = run->next_request == deleter->requests->len && run->engine.budget.open_ops == 0;
    if (deleter->options.is_stopping && deleter->options.is_stopping(deleter->options.context)) {
        error_write(run->error, "interrupted");
    } else if (engine_is_stalled(&run->engine, &run->stall, false)) {
        engine_explain_stall(&run->engine, &run->stall, run->error);
    } else if (!run->is_done) {
        timer_fire_within(run->poll, POLL_MS);
        return;
    }
    event_base_loopbreak(run->base);
}

bool deleter_run(struct deleter *deleter, struct error *error)
{
    if (deleter->requests->len == 0)
        return true;
    struct run run = {.deleter = deleter,
                      .base = loop_new(error),
                      .stall = stall_watch_start(deleter->configuration->redis),
                      .error = error};
    if (!run.base)
        return false;
    engine_open_direct(&run.engine, run.base, deleter->configuration, deleter->settings,
                       deleter->options.name,
                       (struct double_delete_options){.refused = on_refused, .context = deleter});
    struct offset_tracker *tracker = offset_tracker_new(deleter->options.name, 0, 0);
    run.range = offset_tracker_open_range(tracker, deleter->requests->len, 0);
    run.batcher = batcher_new(&run.engine.budget, run.engine.most_targets_per_op);
    run.tally = tallies_get(&run.engine.tallies, deleter->options.name);
    run.tally->is_trusted = true;
    run.poll = timer_new(run.base, advance, &run);
    timer_fire_within(run.poll, 0);

    event_base_dispatch(run.base);

    timer_free(run.poll);
    batcher_free(run.batcher);
    engine_close(&run.engine);
    pending_range_release(run.range);
    offset_tracker_abandon(tracker);
    event_base_free(run.base);
    return run.is_done;
}

bool deleter_delete_keys(const struct configuration *configuration, const struct deleter_options *options,
                         const struct text *keys, size_t count, bool is_once, struct error *error)
{
    if (count == 0)
        return true;
    struct deleter *deleter = deleter_new(configuration, options);
    AUTO_ARENA(arena);
    struct effect *effects = ARENA_NEW(&arena, struct effect, count);
    for (size_t i = 0; i < count; i++)
        effects[i] = (struct effect){.kind = EFFECT_DELETE,
                                     .second_delete_after_ms =
                                         is_once ? 0 : deleter->settings->rules.second_delete_after_ms,
                                     .key = keys[i]};
    size_t request = deleter_add(deleter, effects, count);
    bool is_done = deleter_run(deleter, error) && (!deleter_refusal(deleter, request) ||
                                                   error_set(error, "%s", deleter_refusal(deleter, request)));
    deleter_free(deleter);
    return is_done;
}
