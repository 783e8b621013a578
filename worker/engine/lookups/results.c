#include "worker/engine/lookups/results.h"

#include "worker/engine/pending/tally.h"

struct charge {
    size_t *total;
    size_t bytes;
};

static void end_charge(void *context)
{
    struct charge *charge = context;
    *charge->total -= charge->bytes;
    g_free(charge);
}

static struct pending_range *hold_range(struct pending_range *range, bool is_paced)
{
    return is_paced && !range->is_paced ? pending_range_copy_as_paced(range) : pending_range_hold(range);
}

/* A batch drops duplicates, so any of its messages may depend on the lookup. */
static void add_ranges(struct op_batch *batch, const struct delete_op *lookup, bool are_paced)
{
    for (size_t i = 0; i < lookup->batch->range_count; i++) {
        struct pending_range *range = hold_range(lookup->batch->ranges[i], are_paced);
        op_batch_add_range(batch, range);
        pending_range_release(range);
    }
}

void lookup_submit_effects(const struct lookup_runner_options *options, struct batcher *batcher,
                           const struct delete_op *lookup, const struct effect *effects, size_t count,
                           size_t *bytes)
{
    if (count == 0)
        return;
    struct op_target target = lookup->target;
    target.range = hold_range(target.range, effects->is_paced);
    for (const struct effect *effect = effects; effect < effects + count; effect++) {
        struct delete_op model =
            delete_op_model_of(effect, router_slot_of(options->router, effect->key), lookup->tally);
        model.is_looked_up = true;
        model.may_be_invisible = lookup->is_early;
        model.changed_at_ms = lookup->changed_at_ms;
        if (lookup->is_early)
            model.delay_ms = 0;
        else
            tally_count_effect(lookup->tally);
        target.key = effect->key;
        batcher_add(batcher, &model, target);
    }
    struct op_queue ops = {0};
    struct op_batch *batch = batcher_seal(batcher, &ops);
    pending_range_release(target.range);
    add_ranges(batch, lookup, effects->is_paced);
    batch->finished = end_charge;
    batch->context = g_memdup2(&(struct charge){bytes, batch->charged}, sizeof(struct charge));
    *bytes += batch->charged;
    options->submit(options->context, &ops);
}

static bool is_same_lookup(const struct delete_op *left, const struct delete_op *right)
{
    return left->batch->context == right->batch->context && text_equal(left->detail, right->detail) &&
           text_equal(left->target.key, right->target.key);
}

void lookup_queue_for_pages(struct batcher *batcher, const struct delete_op *lookup, struct op_queue *queue,
                            struct delete_op *unbegun)
{
    while (unbegun && !is_same_lookup(unbegun, lookup))
        unbegun = unbegun->next;
    if (!unbegun) {
        struct op_target target = lookup->target;
        target.range = hold_range(target.range, true);
        batcher_add(batcher,
                    &(struct delete_op){.kind = OP_LOOKUP,
                                        .tally = lookup->tally,
                                        .detail = lookup->detail,
                                        .waiting_since_ms = lookup->waiting_since_ms},
                    target);
        struct op_batch *batch = batcher_seal(batcher, queue);
        pending_range_release(target.range);
        if (lookup->batch->context)
            lookup_bind(batch, lookup->batch->context);
        unbegun = queue->tail;
    }
    unbegun->waiting_since_ms = MAX(unbegun->waiting_since_ms, lookup->waiting_since_ms);
    add_ranges(unbegun->batch, lookup, true);
}

static void release_configuration(void *configuration)
{
    configuration_release(configuration);
}

void lookup_bind(struct op_batch *batch, const struct configuration *configuration)
{
    batch->finished = release_configuration;
    batch->context = (void *)configuration_hold(configuration);
}
