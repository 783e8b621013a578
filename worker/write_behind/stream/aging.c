#include "worker/write_behind/stream/aging.h"

enum { MOST_SAMPLES = 64 };

struct checkpoint_sample {
    struct position checkpoint;
    int64_t seen_ms;
};

void aging_clear(struct aging *aging)
{
    g_queue_clear_full(&aging->samples, g_free);
    aging->aged = (struct position){0};
}

struct position aging_advance(struct aging *aging, const struct position *checkpoint, int64_t keep_ms,
                              int64_t now_ms)
{
    const struct checkpoint_sample *newest = g_queue_peek_tail(&aging->samples);
    const struct position latest = newest ? newest->checkpoint : aging->aged;
    if (checkpoint->epoch != latest.epoch || position_compare(checkpoint, &latest) < 0) {
        aging_clear(aging);
        newest = NULL;
    }
    if (position_compare(checkpoint, &latest) != 0 &&
        (!newest || now_ms - newest->seen_ms >= keep_ms / MOST_SAMPLES))
        g_queue_push_tail(&aging->samples, g_memdup2(&(struct checkpoint_sample){*checkpoint, now_ms},
                                                     sizeof(struct checkpoint_sample)));
    for (const struct checkpoint_sample *oldest;
         (oldest = g_queue_peek_head(&aging->samples)) && now_ms - oldest->seen_ms >= keep_ms;) {
        aging->aged = oldest->checkpoint;
        g_free(g_queue_pop_head(&aging->samples));
    }
    return aging->aged;
}
