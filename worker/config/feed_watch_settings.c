#include "worker/config/feed_watch_settings.h"

#include "common/sql/name.h"

static const struct setting fields[] = {
    {SETTING("timeout", SETTING_DURATION, struct feed_watch_settings, timeout_ms), .fallback = "30s",
     .least = "1s", .most = "24h",
     .help = "How long a change may lack its event before the feed counts as silent. Heartbeats may pause "
             "for nearly twice as long."},
    {SETTING("ignore", SETTING_STRING_LIST, struct feed_watch_settings, ignored),
     .help =
         "Tables, as `database.table`, and topics of heartbeats that are not watched. `*` is a wildcard."},
    {0},
};

const struct setting_section feed_watch_section = {sizeof(struct feed_watch_settings), fields, NULL};

bool feed_watch_ignores(const struct feed_watch_settings *settings, const char *name)
{
    for (size_t i = 0; i < settings->ignored.count; i++) {
        if (name_matches(text_from(settings->ignored.items[i]), text_from(name)))
            return true;
    }
    return false;
}
