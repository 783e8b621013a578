#include "tests/unit/write_behind/stored_source.h"

void stored_source_init(struct stored_source *stored)
{
    *stored = (struct stored_source){.spans = g_array_new(false, true, sizeof(struct span)),
                                     .lists = g_array_new(false, true, sizeof(struct message_list))};
}

void stored_source_clear(struct stored_source *stored)
{
    g_array_unref(stored->spans);
    g_array_unref(stored->lists);
}

void stored_source_copy(struct stored_source *to, const struct stored_source *from)
{
    stored_source_clear(to);
    *to = *from;
    to->spans = g_array_copy(from->spans);
    to->lists = g_array_copy(from->lists);
}

void stored_source_load(const struct stored_source *stored, struct history *history)
{
    if (history_follow(history, &stored->head, &stored->checkpoint))
        return;
    struct history loaded;
    history_init(&loaded);
    for (size_t i = 0; i < stored->spans->len; i++)
        history_restore_span(&loaded, span_at(stored->spans, i));
    history_replace(history, &loaded, &stored->head, &stored->checkpoint);
}

void stored_source_fetch_lists(const struct stored_source *stored, uint64_t low, uint64_t high,
                               struct history *history)
{
    for (size_t i = 0; i < stored->lists->len; i++) {
        const struct message_list *list = list_at(stored->lists, i);
        if (list->to.major >= low && position_last_major(&list->from) <= high)
            g_array_append_vals(history->lists, list, 1);
    }
}

static void store_spans(struct stored_source *stored, const GArray *spans)
{
    for (size_t i = 0; i < spans->len; i++) {
        struct span span = *span_at(spans, i);
        span.from.timestamp_ms = span.to.timestamp_ms = 0; /* MySQL has them only for the checkpoint */
        span.is_stored = true;
        span.has_changed = false;
        g_array_set_size(stored->spans, MAX(stored->spans->len, (guint)span.number + 1));
        *span_at(stored->spans, span.number) = span;
    }
}

void stored_source_store(struct stored_source *stored, struct history *history,
                         const struct position *checkpoint)
{
    static uint32_t last_stamp = 1;
    if (history_has_changed(history))
        history->stamp = ++last_stamp;
    store_spans(stored, history->moves);
    store_spans(stored, history->asides);
    for (size_t i = 0; i < history->new_lists->len; i++) {
        struct message_list list = *list_at(history->new_lists, i);
        list.from.timestamp_ms = list.to.timestamp_ms = 0;
        g_array_append_val(stored->lists, list);
    }
    stored->checkpoint = *checkpoint;
    stored->head = (struct history_head){
        {.known = true, .epoch = checkpoint->epoch, .major = checkpoint->major, .minor = checkpoint->minor},
        history->stamp};
}

int write_record_number(const struct write_record *write)
{
    int number = 0;
    memcpy(&number, write->message.data, sizeof number);
    return number;
}

const char *stored_source_apply(struct stored_source *stored, const struct write_record *write)
{
    int number = write_record_number(write);
    struct outcome *outcome = &stored->outcomes[number];
    outcome->rows += !write->refusal;
    outcome->is_late |= write->is_late;
    outcome->letters += write->refusal != NULL;
    outcome->doubts += write->refusal && strstr(write->refusal, "may or may not");
    if (outcome->rows + outcome->letters - outcome->doubts > 1 || outcome->letters > 1)
        return "was dealt with twice";
    if (write->refusal || write->is_late)
        return NULL;
    if (number < stored->newest)
        return "could undo a newer one";
    stored->newest = number;
    return NULL;
}

bool stored_source_has(const struct stored_source *stored, int number)
{
    return stored->outcomes[number].rows + stored->outcomes[number].letters > 0;
}
