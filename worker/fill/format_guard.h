#pragma once

#include "worker/fill/query.h"

/* Keeps a rule from writing where the application keeps a format of its own. A missing key shows no format,
 * so it samples the rule's other keys. Set the first three fields and zero the rest. */
struct format_guard {
    struct session *session;
    const struct refresh_rule *rule;
    bool is_thorough; /* its first sample searches all of Redis, however long that takes */

    bool is_foreign; /* it stays so until a sample shows otherwise: an empty cache proves nothing */
    struct error reason;
    int64_t next_sample_ms;
    format_set formats_given;
};

/* Fails if the rule must not write, or Redis or MySQL fails. It samples anew once it has rested in proportion
 * to the last sample's cost. */
MUST_CHECK bool format_guard_check(struct format_guard *guard, struct error *error);
