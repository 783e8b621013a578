#include "worker/cli/options.h"

#include <inttypes.h>
#include <stdio.h>

#include "common/config/value.h"
#include "common/json/output.h"

bool option_read(const char *name, enum setting_type type, const char *least, const char *text,
                 int64_t *value, struct error *error)
{
    const struct setting setting = {.name = name, .type = type, .least = least};
    AUTO_ARENA(arena);
    return !text || value_parse(&setting, text, value, &arena, error) || error_prefix(error, "--%s", name);
}

void output_tallies(bool as_json, const char *rule, const struct tally *tallies)
{
    if (as_json) {
        cJSON *report = cJSON_CreateObject();
        if (rule)
            cJSON_AddStringToObject(report, "rule", rule);
        for (const struct tally *tally = tallies; tally->name; tally++)
            cJSON_AddNumberToObject(report, tally->name, (double)tally->count);
        json_print_line(report);
        return;
    }
    if (rule)
        printf("%s: ", rule);
    for (const struct tally *tally = tallies; tally->name; tally++) {
        if (tally == tallies || tally->count != 0)
            printf("%s%" PRId64 " %s", tally == tallies ? "" : "; ", tally->count, tally->meaning);
    }
    putchar('\n');
}
