/* How sources and their positions are spelled: kafka:cache.write:3 at 1042, stream:writes:{a} at
 * 1700000000000-5. */
#pragma once

#include "common/text.h"
#include "worker/write_behind/wal/position.h"

enum source_kind { SOURCE_INVALID, SOURCE_KAFKA, SOURCE_STREAM };

enum { SOURCE_NAME_MAX = 512, POSITION_TEXT_SIZE = 48 };

struct position_text {
    char text[POSITION_TEXT_SIZE];
};

/* The caller frees these with g_free. */
char *source_name_of_partition(const char *topic, int32_t partition);
char *source_name_of_stream(const char *key);

/* The topic of a partition's name, which the caller frees too. */
char *source_name_topic(const char *name, int32_t *partition);

enum source_kind source_name_kind(const char *name);

/* The position's number, or "none". */
struct position_text position_format(enum source_kind kind, const struct position *position);

/* Reads an offset or a stream id into a position that is otherwise empty. */
bool position_parse(enum source_kind kind, const char *text, struct position *position);

/* A message's own offset or id, somewhere in `buffer`. */
struct text source_spell_message(enum source_kind kind, const struct source_message *message,
                                 char buffer[POSITION_TEXT_SIZE]);
