#include "worker/cli/commands/dead_letters/page.h"

enum { MOST_PAGE_BYTES = 32 * 1024 * 1024 };

struct letter_page letter_page_make(struct letter_job *job)
{
    return (struct letter_page){
        .job = job,
        .retrier = job->action == LETTER_RETRY ? retrier_new(job->configuration, job->is_dry_run) : NULL,
        .letters = g_array_new(false, false, sizeof(struct paged_letter))};
}

void letter_page_clear(struct letter_page *page)
{
    retrier_free(page->retrier);
    g_array_unref(page->letters);
    arena_free(&page->arena);
}

static void on_refused(void *context, size_t index, const char *reason)
{
    struct letter_page *page = context;
    struct paged_letter *entry = &g_array_index(page->letters, struct paged_letter, index);
    entry->fate = FATE_FAILED;
    entry->letter.reason = arena_copy(&page->arena, text_from(reason)).data;
}

void letter_page_add(struct letter_page *page, struct paged_letter entry, const char *format,
                     const char *topic, const char *effect)
{
    struct error error;
    size_t index = page->letters->len;
    entry.fate = page->retrier ? FATE_RETRIED : page->job->action == LETTER_DROP ? FATE_DROPPED : FATE_LISTED;
    g_array_append_val(page->letters, entry);
    if (!page->retrier)
        return;
    if (strcmp(format, "1") != 0)
        on_refused(page, index, "its format is not 1; upgrade cachewarden");
    else if (!retrier_retry(page->retrier, &entry.letter, topic, effect, index, &error))
        on_refused(page, index, error.message);
}

bool letter_page_is_full(const struct letter_page *page)
{
    return page->letters->len >= page->job->batch_size ||
           page->arena.reserved + retrier_bytes(page->retrier) >= MOST_PAGE_BYTES;
}

bool letter_page_flush(struct letter_page *page, struct error *error)
{
    return !page->retrier || retrier_flush(page->retrier, on_refused, page, error);
}

void letter_page_report(struct letter_page *page)
{
    for (unsigned i = 0; i < page->letters->len; i++) {
        const struct paged_letter *entry = &g_array_index(page->letters, struct paged_letter, i);
        letter_job_report(page->job, &entry->letter, entry->fate);
    }
    g_array_set_size(page->letters, 0);
    arena_reset(&page->arena);
}
