#include "worker/sources/source.h"

#include <inttypes.h>
#include <stdio.h>

#define NO_PROOF ".0.0"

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

struct partition_words partition_in_words(const char *topic, int32_t partition)
{
    struct partition_words words = {"the binlog"};
    if (source_kind_of(topic) == SOURCE_OF_KAFKA)
        g_snprintf(words.text, sizeof words.text, "%s partition %d", topic, partition);
    return words;
}
