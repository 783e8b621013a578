/* Kafka's resume token is a log_position, written out. */
#pragma once

#include "worker/sources/source.h"

static inline struct resume_token kafka_token_of(struct log_position position)
{
    struct resume_token token = {.offset = position.offset};
    if (position.fingerprint != 0)
        g_strlcpy(token.proof, strchr(log_position_format(position).text, '.'), sizeof token.proof);
    return token;
}

static inline struct log_position kafka_position_of(const struct resume_token *token)
{
    struct log_position position;
    return log_position_parse(resume_token_format(token).text, &position)
               ? position
               : (struct log_position){.offset = token->offset};
}
