#include "worker/sources/source.h"

#include <inttypes.h>
#include <stdio.h>

#include "common/binlog/event.h"

#define NO_PROOF ".0.0"

const struct source_traits source_traits[SOURCE_KINDS] = {
    [SOURCE_OF_KAFKA] =
        {false, true, "Kafka doesn't accept the dead letters",
         "the worker reads from Kafka more slowly than messages arrive; check the brokers, or add instances"},
    [SOURCE_OF_BINLOG] = {true, false, "Redis doesn't accept the dead letters",
                          "MySQL writes its binlog faster than it can be read"},
};

struct resume_text resume_token_format(const struct resume_token *token)
{
    struct resume_text word;
    g_snprintf(word.text, sizeof word.text, "%" PRId64 "%s", token->offset,
               *token->proof ? token->proof : NO_PROOF);
    return word;
}

bool resume_token_parse(const char *text, struct resume_token *token)
{
    *token = (struct resume_token){0};
    bool is_read = sscanf(text, "%18" SCNd64 "%31[.0-9a-z]", &token->offset, token->proof) >= 1;
    if (strcmp(token->proof, NO_PROOF) == 0)
        token->proof[0] = '\0';
    return is_read && token->offset >= 0;
}

struct place_words place_in_words(const char *topic, int32_t partition, int64_t offset)
{
    struct place_words words;
    if (source_kind_of(topic) == SOURCE_OF_BINLOG)
        g_snprintf(words.text, sizeof words.text,
                   offset < 0 ? "the binlog" : "the binlog at %" PRId64 ":%" PRIu32, binlog_file_of(offset),
                   binlog_position_of(offset));
    else
        g_snprintf(words.text, sizeof words.text,
                   offset < 0 ? "%s partition %d" : "%s partition %d offset %" PRId64, topic, partition,
                   offset);
    return words;
}
