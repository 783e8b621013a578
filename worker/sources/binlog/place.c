#include "worker/sources/binlog/place.h"

#include <inttypes.h>
#include <stdio.h>

struct resume_token binlog_token_of(const struct binlog_place *place)
{
    struct resume_token token = {.offset = place->offset};
    if (place->has_proof)
        g_snprintf(token.proof, sizeof token.proof, ".%08" PRIx32 ".%08" PRIx32 ".%" PRIx32 "%s",
                   place->file_id, place->anchor, place->anchor_size, place->is_unsure ? "u" : "");
    return token;
}

struct binlog_place binlog_place_of(const struct resume_token *token)
{
    struct binlog_place place = {token->offset, .is_unsure = g_str_has_suffix(token->proof, "u")};
    place.has_proof = sscanf(token->proof, ".%8" SCNx32 ".%8" SCNx32 ".%8" SCNx32, &place.file_id,
                             &place.anchor, &place.anchor_size) == 3;
    place.anchor_size = MIN(place.anchor_size, (uint32_t)place.offset);
    return place;
}
