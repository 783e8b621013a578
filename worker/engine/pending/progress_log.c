#include "worker/engine/pending/progress_log.h"

#include <inttypes.h>
#include <stdio.h>

/* Release 0.1 reads the zeros as "no timestamp to compare", and ignores the rest. */
#define METADATA_PREFIX "w1 0 0 "

enum { LEAST_STEP_MS = 1000, OLDEST_WANTED_MS = 24 * 60 * 60 * 1000 };

/* Drops the entry whose loss leaves the smallest hole for its age. */
static void thin(struct progress_log *log, int64_t wall_ms)
{
    struct progress_entry *entries = log->entries;
    size_t dropped = 0;
    double smallest = G_MAXDOUBLE;
    for (size_t i = 1; i + 1 < log->count && wall_ms - entries[1].wall_ms < OLDEST_WANTED_MS; i++) {
        double hole = (double)(entries[i + 1].wall_ms - entries[i - 1].wall_ms) /
                      (double)MAX(wall_ms - entries[i + 1].wall_ms, LEAST_STEP_MS);
        if (hole < smallest) {
            smallest = hole;
            dropped = i;
        }
    }
    memmove(entries + dropped, entries + dropped + 1, (--log->count - dropped) * sizeof *entries);
}

static void add_entry(struct progress_log *log, const struct resume_token *done, int64_t wall_ms,
                      int64_t least_step_ms)
{
    struct progress_entry *last = log->count > 0 ? &log->entries[log->count - 1] : NULL;
    if (last && last->token.offset == done->offset) {
        last->token = *done;
        return;
    }
    if (last && llabs(wall_ms - last->wall_ms) < least_step_ms)
        return;
    log->entries[log->count++] = (struct progress_entry){wall_ms, *done};
    if (log->count > PROGRESS_LOG_SIZE)
        thin(log, wall_ms);
}

void progress_log_note(struct progress_log *log, const struct resume_token *done, int64_t wall_ms)
{
    add_entry(log, done, wall_ms, LEAST_STEP_MS);
    if (log->has_swept)
        log->swept_ms = MAX(wall_ms, progress_log_repaired_ms(log) + 1);
    log->has_news |= log->has_swept;
    log->has_swept = false;
}

/* The latest entry from that time or before, or else the oldest. */
static size_t index_at(const struct progress_log *log, int64_t wall_ms)
{
    size_t index = 0;
    while (index + 1 < log->count && log->entries[index + 1].wall_ms <= wall_ms)
        index++;
    return index;
}

bool progress_log_find(const struct progress_log *log, int64_t wall_ms, int64_t *offset)
{
    const struct progress_entry *entry = &log->entries[index_at(log, wall_ms)];
    *offset = log->count > 0 ? entry->token.offset : INT64_MAX;
    return log->count > 0 && entry->wall_ms <= wall_ms;
}

const struct resume_token *progress_log_rewind(struct progress_log *log, int64_t offset)
{
    for (; log->count > 0; log->count--) {
        const struct resume_token *last = &log->entries[log->count - 1].token;
        if (last->offset < offset && *last->proof)
            return last;
    }
    return NULL;
}

void progress_log_note_owed_sweep(struct progress_log *log, bool owes_sweep)
{
    log->has_news |= log->owes_sweep != owes_sweep;
    log->owes_sweep = owes_sweep;
}

void progress_log_note_mixed_rules(struct progress_log *log, int64_t since_ms)
{
    if (log->mixed_rules_ms > 0 && log->mixed_rules_ms <= since_ms)
        return;
    log->mixed_rules_ms = since_ms;
    log->has_news = true;
}

void progress_log_note_rules_redone(struct progress_log *log, int64_t wall_ms)
{
    /* A copy may date from an earlier change. If that was on another day, it is swept. */
    bool has_recent = wall_ms - log->rules_redone_since_ms < OLDEST_WANTED_MS;
    log->swept_ms = MAX(log->swept_ms, has_recent ? 0 : log->rules_redone_ms);
    log->rules_redone_since_ms =
        MIN(log->mixed_rules_ms, has_recent ? log->rules_redone_since_ms : INT64_MAX);
    log->rules_redone_ms = MAX(wall_ms, progress_log_repaired_ms(log) + 1);
    log->mixed_rules_ms = 0;
    log->is_redoing_rules = false;
    log->has_news = true;
}

int64_t progress_log_repaired_ms(const struct progress_log *log)
{
    return MAX(log->rules_redone_ms, log->swept_ms);
}

bool progress_log_has_later_sweep(const struct progress_log *log, int64_t repaired_ms)
{
    return log->has_swept || repaired_ms < log->swept_ms;
}

int64_t progress_log_find_old_rules(const struct progress_log *log, int64_t repaired_ms)
{
    return MIN(log->is_redoing_rules ? log->mixed_rules_ms : INT64_MAX,
               repaired_ms < log->rules_redone_ms ? log->rules_redone_since_ms : INT64_MAX);
}

void progress_log_note_marked(struct progress_log *log, struct marked_data marked, uint16_t former_marker)
{
    size_t kept = 0;
    for (size_t i = log->marked_count == PROGRESS_LOG_MOST_MARKERS; i < log->marked_count; i++) {
        if (log->marked[i].marker != marked.marker && log->marked[i].marker != former_marker)
            log->marked[kept++] = log->marked[i];
    }
    log->marked[kept] = marked;
    log->marked_count = kept + 1;
    log->has_news = true;
}

static const struct marked_data *find_marked(const struct progress_log *log, uint16_t marker)
{
    for (size_t i = 0; i < log->marked_count; i++) {
        if (log->marked[i].marker == marker)
            return &log->marked[i];
    }
    return NULL;
}

bool progress_log_has_marker(const struct progress_log *log, uint16_t marker)
{
    return find_marked(log, marker);
}

bool progress_log_was_marked_elsewhere(const struct progress_log *log, struct marked_data present)
{
    const struct marked_data *marked = find_marked(log, present.marker);
    return marked && (present.data_set == 0 || marked->data_set != present.data_set);
}

void progress_log_format(const struct progress_log *log, const struct resume_token *done, int64_t wall_ms,
                         GString *metadata)
{
    static const int64_t ages_s[] = {7200, 900, 120, 10};
    g_string_printf(metadata, METADATA_PREFIX "%s", resume_token_format(done).text);
    size_t written = SIZE_MAX;
    for (size_t i = 0; i < G_N_ELEMENTS(ages_s) && log->count > 0; i++) {
        size_t index = index_at(log, wall_ms - ages_s[i] * 1000);
        if (index != written)
            g_string_append_printf(metadata, " %" PRId64 " %s", log->entries[index].wall_ms,
                                   resume_token_format(&log->entries[index].token).text);
        written = index;
    }
    /* Or the next owner of a quiet partition would take its last messages for recent work. */
    const struct progress_entry *last = log->count > 0 ? &log->entries[log->count - 1] : NULL;
    bool is_noted = last && last->token.offset == done->offset;
    if (!is_noted || written != log->count - 1)
        g_string_append_printf(metadata, " %" PRId64 " %s", is_noted ? last->wall_ms : wall_ms,
                               resume_token_format(done).text);
    if (log->owes_sweep)
        g_string_append(metadata, " sweep");
    if (log->mixed_rules_ms > 0)
        g_string_append_printf(metadata, " rules%" PRId64, log->mixed_rules_ms);
    if (log->rules_redone_ms > 0)
        g_string_append_printf(metadata, " redone%" PRId64 "-%" PRId64, log->rules_redone_since_ms,
                               log->rules_redone_ms);
    if (log->swept_ms > 0)
        g_string_append_printf(metadata, " swept%" PRId64, log->swept_ms);
    if (*log->witness.proof && log->witness.offset < done->offset)
        g_string_append_printf(metadata, " witness%s", resume_token_format(&log->witness).text);
    if (log->contents)
        g_string_append_printf(metadata, " holds%u", log->contents);
    for (size_t i = 0; i < log->marked_count; i++)
        g_string_append_printf(metadata, " m%04" PRIx16 "%08" PRIx32, log->marked[i].marker,
                               log->marked[i].data_set);
}

struct resume_token progress_log_parse(struct progress_log *log, int64_t offset, const char *metadata)
{
    *log = (struct progress_log){0};
    const char *rest = g_str_has_prefix(metadata, METADATA_PREFIX) ? metadata + strlen(METADATA_PREFIX) : "";
    g_auto(GStrv) words = g_strsplit(rest, " ", -1);
    struct resume_token done, earlier;
    if (!words[0] || !resume_token_parse(words[0], &done) || done.offset != offset)
        return (struct resume_token){.offset = offset};
    for (char **word = words + 1; word[0] && word[1] && resume_token_parse(word[1], &earlier); word += 2)
        add_entry(log, &earlier, g_ascii_strtoll(word[0], NULL, 10), 0);
    for (char **word = words + 1; *word; word++) {
        struct marked_data marked;
        log->owes_sweep |= strcmp(*word, "sweep") == 0;
        sscanf(*word, "rules%18" SCNd64, &log->mixed_rules_ms);
        sscanf(*word, "swept%18" SCNd64, &log->swept_ms);
        sscanf(*word, "redone%18" SCNd64 "-%18" SCNd64, &log->rules_redone_since_ms, &log->rules_redone_ms);
        if (g_str_has_prefix(*word, "witness") && resume_token_parse(*word + strlen("witness"), &earlier))
            log->witness = earlier;
        sscanf(*word, "holds%1u", &log->contents);
        if (sscanf(*word, "m%4" SCNx16 "%8" SCNx32, &marked.marker, &marked.data_set) == 2)
            progress_log_note_marked(log, marked, marked.marker);
    }
    log->has_news = false;
    return done;
}

int64_t progress_log_parse_newest_ms(const char *metadata)
{
    int64_t newest_ms = 0;
    return sscanf(metadata, "w1 %*18[0-9] %18" SCNd64, &newest_ms) == 1 ? MAX(newest_ms, 0) : 0;
}
