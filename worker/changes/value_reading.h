#pragma once

#include "worker/changes/value.h"

/* Shared by the value*.c files, and private to them. */

/* One value being read. A reader adds its readings to `value`, or fails with `error`. */
struct reading {
    const struct value_source *source;
    const struct column_type *type;
    enum value_use use;
    const struct datum *node;
    struct value *value;
    struct error *error;
    bool is_trial; /* the column's type is unknown, and `type` is one that it may have */
};

#define STATE_THE_TYPE "give its type under the rule's `columns`, or configure `mysql`"

/* Each returns true, or false for a failure, so that a reader can end with it. */
bool reading_give(const struct reading *reading, struct text lasting_text);
bool reading_give_copy(const struct reading *reading, struct text text);
bool reading_refuse(const struct reading *reading, const char *expected);

void reading_mark_likely(const struct reading *reading);
void reading_mark_doubtful(const struct reading *reading, const char *doubt);

/* Flink and SeaTunnel write 12.50 as 12.5, and do the same to seconds. */
bool value_source_drops_zeros(const struct value_source *source);
bool value_source_packs_decimals(const struct value_source *source);

bool text_is_digits(struct text text);
bool text_is_integer(struct text text);

bool reading_as_integer(const struct reading *reading);
bool reading_as_decimal(const struct reading *reading);
bool reading_as_float(const struct reading *reading);
bool reading_as_bit(const struct reading *reading);
bool reading_as_year(const struct reading *reading);

bool reading_as_date(const struct reading *reading);
bool reading_as_date_and_time(const struct reading *reading);
bool reading_as_time(const struct reading *reading);
/* For an integer of unknown type, which may count days or fractions of a second. */
void reading_add_likely_times(const struct reading *reading);

bool reading_as_binary(const struct reading *reading);
bool reading_as_labels(const struct reading *reading);
bool reading_as_json(const struct reading *reading);

bool reading_as_untyped(const struct reading *reading);
/* These add the readings that a value has if it is of that type or kind, if any. */
void reading_try_type(const struct reading *reading, bool (*read)(const struct reading *),
                      struct column_type type);
void reading_try_kind(const struct reading *reading, bool (*read)(const struct reading *),
                      enum column_kind kind);
/* Adds the bytes that a string may stand for, if any. */
void reading_try_binary(const struct reading *reading);
