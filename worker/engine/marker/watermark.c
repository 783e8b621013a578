#include "worker/engine/marker/watermark.h"

#include <glib.h>
#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

#include "common/embed.h"

EMBED_TEXT(marker_script, "worker/engine/marker/marker.lua");

uint64_t watermark_name_shard(const struct slot_set *slots)
{
    struct slot_set stored; /* the same on every machine */
    for (size_t i = 0; i < G_N_ELEMENTS(stored.words); i++)
        stored.words[i] = GUINT64_TO_LE(slots->words[i]);
    return XXH64(&stored, sizeof stored, 0);
}

/* The zeros are where release 0.1 looks for a timestamp to compare. */
void watermark_format(const struct watermark *mark, char text[WATERMARK_TEXT_SIZE])
{
    g_snprintf(text, WATERMARK_TEXT_SIZE, "1 %" PRId64 " %016" PRIx64 " 0 0 %s %" PRId64 " %u",
               mark->token.offset, mark->shard, resume_token_format(&mark->token).text, mark->repaired_ms,
               mark->contents);
}

bool watermark_parse(const char *text, struct watermark *mark)
{
    int64_t offset;
    int rest = 0;
    if (!g_str_has_prefix(text, "1 ") ||
        sscanf(text, "1 %18" SCNd64 " %16" SCNx64 " %*18[0-9] %18" SCNd64 "%n", &offset, &mark->shard,
               &mark->newest_ms, &rest) != 3 ||
        rest == 0)
        return false;
    char token[WATERMARK_TEXT_SIZE] = "";
    mark->repaired_ms = mark->contents = 0;
    sscanf(text + rest, "%63s %18" SCNd64 " %1u", token, &mark->repaired_ms, &mark->contents);
    mark->is_of_first_release = !resume_token_parse(token, &mark->token);
    if (mark->is_of_first_release || mark->token.offset != offset)
        mark->token = (struct resume_token){.offset = offset};
    return offset >= 0;
}

char *watermark_key_prefix(const char *group, const char *kafka_cluster_id)
{
    char *prefix =
        g_strdup_printf("cachewarden:marker:%s:%s", group, kafka_cluster_id ? kafka_cluster_id : "");
    return g_strdelimit(prefix, "{}", '_'); /* or it would choose the slot */
}

const char *watermark_script(void)
{
    return marker_script;
}
