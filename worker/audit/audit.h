#pragma once

#include <math.h>

#include "common/json/json.h"
#include "worker/fill/settings.h"
#include "worker/session/session.h"

struct audit_settings {
    int64_t every_ms;
    int64_t sample;
    int64_t grace_ms;
    int64_t keys_per_second;
    bool repairs;
};

extern const struct setting_section audit_section;

/* Those of the section, or the defaults, with the grace worked out. */
struct audit_settings audit_settings_of(const struct configuration *configuration);

/* Compares a sample of one rule's keys with MySQL. A key is stale if it differs, and after the grace still
 * holds the same value and still differs. */
struct audit {
    struct audit_settings settings; /* a `sample` of 0 is every key */
    const struct refresh_rule *rule;
    void (*found_stale)(void *context, struct text key); /* optional */
    void *context;

    int64_t checked, stale, repaired;
    int64_t uncomparable; /* in a format that the query doesn't give, and not among those checked */
    bool is_complete;     /* the counts hold */
};

/* Also fails, though it is complete, if the application keeps another format than the query gives. */
MUST_CHECK bool audit_run(struct session *session, struct audit *audit, struct error *error);

/* NaN if no key could be compared, although some were there. */
static inline double audit_stale_ratio(const struct audit *audit)
{
    return audit->checked > 0        ? (double)audit->stale / (double)audit->checked
           : audit->uncomparable > 0 ? NAN
                                     : 0;
}

/* True if the bytes are equal, or both are JSON with the same content: an application and MySQL space and
 * order their JSON differently. Each value needs a parser of its own. */
bool values_are_same(struct json_parser *const parsers[2], struct text left, struct text right);
