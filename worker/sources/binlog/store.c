#include "worker/sources/binlog/store.h"

#include <errno.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/embed.h"
#include "common/log.h"
#include "common/redis/batch.h"

EMBED_TEXT(claim_source, "worker/sources/binlog/claim.lua");

#define FILE_PREFIX "binlog-"

static void *load_script(void *script)
{
    redis_script_init(script, claim_source);
    return script;
}

bool binlog_store_claim(struct redis_client *redis, struct lease_claim *claim, struct error *error)
{
    static struct redis_script script;
    static GOnce loaded = G_ONCE_INIT;
    g_autoptr(GString) text = g_string_new(NULL);
    if (claim->checkpoint)
        binlog_checkpoint_format(claim->checkpoint, text);
    AUTO_REDIS_BATCH(batch);
    redis_batch_add_script(&batch, g_once(&loaded, load_script, &script), TEXT(BINLOG_CHECKPOINTS_KEY),
                           REDIS_COMMAND(text_from(claim->id), text_from(claim->instance),
                                         redis_batch_number(&batch, claim->length_ms), text_from(text->str),
                                         text_from(claim->replaced_id)));
    if (!redis_batch_run(&batch, redis, error))
        return error_prefix(error, "cannot claim %s", BINLOG_CHECKPOINTS_KEY);
    const redisReply *reply = redis_batch_reply(&batch, 0);
    if (!redis_reply_is_array(reply, 2) || reply->element[1]->type != REDIS_REPLY_STRING)
        return error_set(error, "Redis gave an unexpected reply about %s", BINLOG_CHECKPOINTS_KEY);
    claim->outcome =
        (enum lease_outcome)CLAMP(reply->element[0]->integer, LEASE_IS_ANOTHERS, LEASE_IS_RENEWED);
    binlog_checkpoint_parse(reply->element[1]->str, &claim->stored);
    return true;
}

struct checkpoint_search {
    const struct reader_identity *reader;
    struct binlog_checkpoint *best;
    int64_t best_kinship;
    bool is_own_damaged;
};

static void consider(struct checkpoint_search *search, const char *name, const char *text, bool is_leased)
{
    struct binlog_checkpoint checkpoint;
    if (!binlog_checkpoint_parse(text, &checkpoint)) {
        log_warning("invalidate: the checkpoint %s can't be read, and is ignored", name);
        search->is_own_damaged |= g_str_has_suffix(name, search->reader->id);
        return;
    }
    int64_t kinship = strcmp(checkpoint.reader.id, search->reader->id) == 0
                          ? INT64_MAX
                          : binlog_checkpoint_kinship(search->reader, &checkpoint.reader, is_leased);
    if (kinship > search->best_kinship ||
        (kinship > 0 && kinship == search->best_kinship && checkpoint.saved_ms > search->best->saved_ms)) {
        *search->best = checkpoint;
        search->best_kinship = kinship;
    }
}

static bool is_leased(const redisReply *fields, const char *id)
{
    for (size_t i = 0; i + 1 < fields->elements; i += 2) {
        const char *name = fields->element[i]->str, *end = strchr(fields->element[i + 1]->str, ' ');
        if (g_str_has_prefix(name, "lease:") && strcmp(name + strlen("lease:"), id) == 0 && end)
            return g_ascii_strtoll(end, NULL, 10) > clock_wall_ms();
    }
    return false;
}

static char *path_of(const char *directory, const char *id)
{
    return g_strconcat(directory, "/" FILE_PREFIX, id, NULL);
}

static redisReply *read_hash(struct redis_client *redis, struct error *error)
{
    const struct text key = TEXT(BINLOG_CHECKPOINTS_KEY);
    redisReply *fields = redis_client_call(redis, key, REDIS_COMMAND(TEXT("HGETALL"), key), error);
    if (!fields)
        error_prepend(error, "cannot read %s", key.data);
    return fields;
}

bool binlog_store_find(struct redis_client *redis, const char *directory,
                       const struct reader_identity *reader, struct binlog_checkpoint *found,
                       struct error *error)
{
    g_autoptr(redisReply) fields = read_hash(redis, error);
    if (!fields)
        return false;
    struct checkpoint_search search = {reader, memset(found, 0, sizeof *found), .best_kinship = 0};
    for (size_t i = 0; i + 1 < fields->elements; i += 2) {
        const char *id = fields->element[i]->str;
        if (!strchr(id, ':'))
            consider(&search, id, fields->element[i + 1]->str, is_leased(fields, id));
    }
    /* Files of earlier rules are never removed, so they are only a last resort. */
    bool wants_any = found->saved_ms == 0;
    g_autoptr(GDir) listing = g_dir_open(directory, 0, NULL);
    for (const char *name; listing && (name = g_dir_read_name(listing));) {
        const char *id =
            g_str_has_prefix(name, FILE_PREFIX) && !strchr(name, '.') ? name + strlen(FILE_PREFIX) : NULL;
        if (!id || (!wants_any && strcmp(id, reader->id) != 0 && strcmp(id, found->reader.id) != 0))
            continue;
        g_autofree char *path = path_of(directory, id), *text = NULL;
        g_autoptr(GError) failure = NULL;
        if (!g_file_get_contents(path, &text, NULL, &failure))
            return error_set(error, "%s", failure->message);
        consider(&search, path, g_strstrip(text), is_leased(fields, id));
    }
    found->log.owes_sweep |= search.is_own_damaged && strcmp(found->reader.id, reader->id) != 0;
    return true;
}

bool binlog_store_is_shared(struct redis_client *redis, bool *is_shared, struct error *error)
{
    g_autoptr(redisReply) fields = read_hash(redis, error);
    g_autoptr(GHashTable) rule_sets = g_hash_table_new(NULL, NULL);
    struct binlog_checkpoint checkpoint;
    for (size_t i = 1; fields && i < fields->elements; i += 2) {
        if (binlog_checkpoint_parse(fields->element[i]->str, &checkpoint))
            g_hash_table_add(rule_sets, GUINT_TO_POINTER(reader_identity_hash_rules(&checkpoint.reader)));
    }
    *is_shared = g_hash_table_size(rule_sets) > 1;
    return fields;
}

bool binlog_store_prepare(const char *directory, struct error *error)
{
    return (g_mkdir_with_parents(directory, 0700) == 0 && access(directory, R_OK | W_OK | X_OK) == 0) ||
           error_set(error, "cannot use %s: %s; choose another invalidate.binlog.state_dir", directory,
                     g_strerror(errno));
}

bool binlog_store_has_file(const char *directory, const char *id)
{
    g_autofree char *path = path_of(directory, id);
    return access(path, F_OK) == 0;
}

void binlog_store_remove_file(const char *directory, const char *id)
{
    g_autofree char *path = path_of(directory, id);
    unlink(path);
}

bool binlog_store_write_file(const char *directory, const struct binlog_checkpoint *checkpoint,
                             struct error *error)
{
    g_autoptr(GString) text = g_string_new(NULL);
    binlog_checkpoint_format(checkpoint, text);
    g_string_append_c(text, '\n');
    g_autofree char *path = path_of(directory, checkpoint->reader.id);
    g_autoptr(GError) failure = NULL;
    return binlog_store_prepare(directory, error) &&
           (g_file_set_contents_full(path, text->str, (gssize)text->len,
                                     G_FILE_SET_CONTENTS_CONSISTENT | G_FILE_SET_CONTENTS_DURABLE, 0600,
                                     &failure) ||
            error_set(error, "%s", failure->message));
}
