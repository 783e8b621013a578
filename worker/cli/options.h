#pragma once

#include "common/config/setting.h"

/* What `archive`, `audit`, `doctor` and `warm` share of their options and output. */

/* Reads the value of `--name`, an integer, duration or size of at least `least`. NULL leaves `*value` as it
 * is. */
MUST_CHECK bool option_read(const char *name, enum setting_type type, const char *least, const char *text,
                            int64_t *value, struct error *error);

/* One number of a command's result. */
struct tally {
    const char *name;    /* in JSON */
    const char *meaning; /* for a person: follows the number */
    int64_t count;
};

/* Prints a line of JSON, or else a line for a person that has the first tally and those that aren't 0. `rule`
 * may be NULL, and the list ends with {0}. */
void output_tallies(bool as_json, const char *rule, const struct tally *tallies);
