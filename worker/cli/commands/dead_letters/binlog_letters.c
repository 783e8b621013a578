#include "common/binlog/layout.h"
#include "common/log_position.h"
#include "common/redis/client.h"
#include "common/sql/name.h"
#include "worker/changes/binlog_record.h"
#include "worker/changes/ddl.h"
#include "worker/cli/commands/dead_letters/page.h"
#include "worker/config/invalidate_settings.h"
#include "worker/rules/rule.h"
#include "worker/sources/binlog/binlog_source.h"
#include "worker/sources/binlog/store.h"

/* One entry of the stream. Its texts are those of Redis's reply, or in the arena. */
struct stream_letter {
    struct letter letter;
    const char *format, *effect;
    bool is_covered; /* by the rules; workers with others may share the stream */
};

static struct text read_field(const redisReply *fields, const char *name)
{
    for (size_t i = 0; i + 1 < fields->elements; i += 2) {
        if (strcmp(fields->element[i]->str, name) == 0)
            return (struct text){fields->element[i + 1]->str, fields->element[i + 1]->len};
    }
    return TEXT("");
}

/* An empty name stands for any. */
static bool rules_cover(const struct rule_settings *rules, struct text database, struct text table)
{
    for (size_t i = 0; i < rules->rules.count; i++) {
        const struct rule *rule = rules_at(rules, i);
        if (table.size > 0 ? rule_matches_table(rule, database, table)
                           : database.size == 0 || name_matches(rule->pattern.database, database))
            return true;
    }
    return false;
}

/* A statement that names no table that can be found may concern anyone. */
static void read_ddl(struct stream_letter *entry, const struct rule_settings *rules, struct arena *arena)
{
    struct letter *letter = &entry->letter;
    const size_t head_size = sizeof(struct binlog_record_head);
    letter->summary = (struct text){letter->message.data + head_size, letter->message.size - head_size};
    g_autoptr(GArray) changes = g_array_new(false, false, sizeof(struct table_change));
    entry->is_covered = !ddl_find_changes(letter->summary, letter->key, changes, arena) || changes->len == 0;
    for (unsigned i = 0; i < changes->len; i++) {
        const struct table_change *change = &g_array_index(changes, struct table_change, i);
        entry->is_covered |= rules_cover(rules, change->database, change->table);
    }
}

/* Finds the table by the start of the record alone, since the rest may have been cut off. */
static void read_record(struct stream_letter *entry, const struct rule_settings *rules, struct arena *arena)
{
    struct letter *letter = &entry->letter;
    struct binlog_gap gap;
    struct text database, table;
    if (letter->message.data[0] == RECORD_DDL) {
        read_ddl(entry, rules, arena);
        return;
    }
    if (binlog_record_read_gap(letter->key, letter->message, &gap)) {
        database = gap.database;
        table = gap.table;
        letter->summary = gap.cause;
    } else {
        struct input layout = {.rest = letter->key};
        input_take(&layout, sizeof(uint64_t)); /* its hash */
        database = input_string(&layout);
        table = input_string(&layout);
        letter->summary =
            text_from(arena_format(arena, "rows of %.*s.%.*s", TEXT_FORMAT(database), TEXT_FORMAT(table)));
    }
    if (table.size > 0)
        letter->table = arena_format(arena, "%.*s.%.*s", TEXT_FORMAT(database), TEXT_FORMAT(table));
    entry->is_covered = rules_cover(rules, database, table);
}

/* A refused delete names only its key, so any rules cover it. */
static struct stream_letter read_entry(const redisReply *reply, const struct rule_settings *rules,
                                       struct arena *arena)
{
    const redisReply *fields = reply->element[1];
    struct stream_letter entry = {.letter = {.half = "invalidate",
                                             .id = reply->element[0]->str,
                                             .source = "binlog",
                                             .position = read_field(fields, "position").data,
                                             .table = "",
                                             .reason = read_field(fields, "reason").data,
                                             .failed_ms = g_ascii_strtoll(reply->element[0]->str, NULL, 10),
                                             .key = read_field(fields, "key"),
                                             .message = read_field(fields, "value"),
                                             .is_cut = read_field(fields, "truncated").size > 0},
                                  .format = read_field(fields, "format").data,
                                  .effect = read_field(fields, "effect").data,
                                  .is_covered = true};
    if (strcmp(entry.format, "1") == 0 && !*entry.effect &&
        entry.letter.message.size >= sizeof(struct binlog_record_head))
        read_record(&entry, rules, arena);
    return entry;
}

/* Edited rules look the same as another worker's. They are taken for edited only if Redis knows of no second
 * worker, since a retry with the wrong rules removes the letter and leaves its keys. */
static bool may_be_anothers(const redisReply *reply, uint32_t owner, bool is_shared)
{
    struct text rules = read_field(reply->element[1], "rules");
    return is_shared && rules.size > 0 && g_ascii_strtoull(rules.data, NULL, 10) != owner;
}

/* The service keeps the stream short enough to be read at once. */
static redisReply *read_stream(struct redis_client *redis, bool *is_shared, struct error *error)
{
    const struct text key = TEXT(BINLOG_DEAD_LETTERS_KEY);
    if (!binlog_store_is_shared(redis, is_shared, error))
        return NULL;
    redisReply *entries =
        redis_client_call(redis, key, REDIS_COMMAND(TEXT("XRANGE"), key, TEXT("-"), TEXT("+")), error);
    if (!entries)
        error_prepend(error, "cannot read %s", key.data);
    return entries;
}

static bool finish_page(struct letter_page *page, struct redis_client *redis, struct error *error)
{
    const struct text key = TEXT(BINLOG_DEAD_LETTERS_KEY);
    if (!letter_page_flush(page, error))
        return false;
    struct text *words = ARENA_NEW(&page->arena, struct text, page->letters->len + 2);
    size_t count = 0;
    words[count++] = TEXT("XDEL");
    words[count++] = key;
    for (unsigned i = 0; i < page->letters->len; i++) {
        const struct paged_letter *entry = &g_array_index(page->letters, struct paged_letter, i);
        if (paged_letter_is_done(entry))
            words[count++] = text_from(entry->letter.id);
    }
    if (count > 2 && !page->job->is_dry_run) {
        g_autoptr(redisReply) removed =
            redis_client_call(redis, key, (struct redis_command){words, count}, error);
        if (!removed)
            return error_prefix(error, "cannot remove letters from %s", key.data);
    }
    letter_page_report(page);
    return true;
}

bool binlog_letters_process(struct letter_job *job, struct error *error)
{
    g_autoptr(redis_client_t) redis = redis_client_new(job->configuration->redis);
    bool is_shared = false;
    g_autoptr(redisReply) entries = read_stream(redis, &is_shared, error);
    if (!entries)
        return false;
    struct letter_page page = letter_page_make(job);
    uint32_t owner = binlog_dead_letters_owner(job->configuration);
    size_t others = 0, doubtful = 0;
    bool succeeded = true;
    for (size_t i = 0; succeeded && i < entries->elements; i++) {
        struct stream_letter entry =
            read_entry(entries->element[i], rule_settings_of(job->configuration), &page.arena);
        others += !entry.is_covered;
        bool is_doubtful = entry.is_covered && !job->takes_any_rules &&
                           may_be_anothers(entries->element[i], owner, is_shared);
        doubtful += is_doubtful;
        if (entry.is_covered && !is_doubtful && letter_job_choose(job, &entry.letter))
            letter_page_add(&page, (struct paged_letter){.letter = entry.letter}, entry.format, BINLOG_TOPIC,
                            entry.effect);
        succeeded = !letter_page_is_full(&page) || finish_page(&page, redis, error);
    }
    succeeded = succeeded && finish_page(&page, redis, error);
    letter_page_clear(&page);
    if (others > 0)
        log_info("%zu dead letter(s) of tables that these rules don't cover are left alone", others);
    if (doubtful > 0)
        log_warning(
            "%zu dead letter(s) that other rules made are left alone, since different workers share this "
            "Redis; if those were this worker's earlier rules, add --any-rules",
            doubtful);
    return succeeded;
}

bool binlog_letters_count(struct redis_client *redis, const struct configuration *configuration,
                          size_t *count, struct error *error)
{
    AUTO_ARENA(arena);
    bool is_shared = false;
    g_autoptr(redisReply) entries = read_stream(redis, &is_shared, error);
    uint32_t owner = binlog_dead_letters_owner(configuration);
    *count = 0;
    for (size_t i = 0; entries && i < entries->elements; i++)
        *count += read_entry(entries->element[i], rule_settings_of(configuration), &arena).is_covered &&
                  !may_be_anothers(entries->element[i], owner, is_shared);
    return entries;
}
