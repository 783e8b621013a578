#include "common/config/value.h"

#include <glib.h>
#include <math.h>

#include "common/secret.h"

struct unit {
    const char *names; /* each followed by a space */
    double factor;
};

static const struct unit duration_units[] = {{"ms msec millisecond milliseconds ", 1},
                                             {"s sec secs second seconds ", 1e3},
                                             {"m min mins minute minutes ", 60e3},
                                             {"h hr hour hours ", 3600e3},
                                             {"d day days ", 86400e3},
                                             {0}};
static const struct unit size_units[] = {{"b byte bytes ", 1},  {"k kb kib ", 0x1p10}, {"m mb mib ", 0x1p20},
                                         {"g gb gib ", 0x1p30}, {"t tb tib ", 0x1p40}, {0}};
static const double largest_amount = 0x1p53;

static double factor_of(const struct unit *units, const char *name, size_t length)
{
    for (; units->names; units++) {
        for (const char *at = units->names; *at; at = strchr(at, ' ') + 1) {
            if (g_ascii_strncasecmp(at, name, length) == 0 && at[length] == ' ')
                return units->factor;
        }
    }
    return 0;
}

/* Adds up amounts with units, as in "1h 30m". */
static bool parse_amount(const char *text, const struct unit *units, int64_t *result)
{
    double total = 0;
    for (const char *at = strcmp(text, "0") == 0 ? "" : text; *at || at == text; at += strspn(at, " ")) {
        size_t digits = strspn(at, "0123456789.");
        char *end;
        double amount = g_ascii_strtod(at, &end);
        if (digits == 0 || end != at + digits)
            return false;
        const char *unit = end + strspn(end, " ");
        for (at = unit; g_ascii_isalpha(*at);)
            at++;
        double factor = factor_of(units, unit, (size_t)(at - unit));
        if (factor == 0)
            return false;
        total += amount * factor;
    }
    /* Rounding must not turn a small amount into 0, which often means "off". */
    *result = (int64_t)MIN(total > 0 ? MAX(round(total), 1) : 0, largest_amount);
    return true;
}

bool value_parse_duration(const char *text, int64_t *milliseconds, struct error *error)
{
    return parse_amount(text, duration_units, milliseconds) ||
           error_set(error,
                     "\"%s\" is not a duration: write a number and a unit, such as 250ms, 1.5s, 10m or 24h",
                     text);
}

/* "512KB", "64MB", "1.5GiB". Units count in 1,024s. */
static bool value_parse_size(const char *text, int64_t *bytes, struct error *error)
{
    return parse_amount(text, size_units, bytes) ||
           error_set(error, "\"%s\" is not a size: write a number and a unit, such as 512KB, 64MB or 2GB",
                     text);
}

bool value_parse_time(const char *text, int64_t now_ms, int64_t *wall_ms, struct error *error)
{
    int64_t ago_ms;
    if (parse_amount(text, duration_units, &ago_ms)) {
        *wall_ms = MAX(now_ms - ago_ms, 0);
        return true;
    }
    g_autoptr(GDateTime) time = g_date_time_new_from_iso8601(text, NULL);
    if (!time)
        return error_set(error,
                         "\"%s\" is neither a time with its zone, such as 2026-03-01T08:00:00Z, nor an age, "
                         "such as 10m",
                         text);
    *wall_ms = MAX(g_date_time_to_unix(time) * 1000 + g_date_time_get_microsecond(time) / 1000, 0);
    return true;
}

static bool parse_integer(const char *text, int64_t *result, struct error *error)
{
    g_autoptr(GString) digits = g_string_new(text);
    g_string_replace(digits, "_", "", 0);
    gint64 value = 0;
    bool valid = g_ascii_string_to_signed(digits->str, 10, 0, G_MAXINT64, &value, NULL);
    *result = value;
    return valid || error_set(error, "\"%s\" is not a whole number of 0 or more", text);
}

static bool parse_number(const char *text, double *result, struct error *error)
{
    char *end;
    *result = g_ascii_strtod(text, &end);
    bool percent = strcmp(end, "%") == 0;
    if (percent)
        *result /= 100;
    return (end != text && (percent || !*end) && isfinite(*result) && *result >= 0) ||
           error_set(error, "\"%s\" is not a number of 0 or more, such as 0.01 or 1%%", text);
}

static int index_of(const char *text, const char *const *choices)
{
    for (int i = 0; choices[i]; i++) {
        if (g_ascii_strcasecmp(text, choices[i]) == 0)
            return i;
    }
    return -1;
}

static bool parse_bool(const char *text, bool *result, struct error *error)
{
    int index = index_of(text, (const char *[]){"false", "true", "no", "yes", "off", "on", "0", "1", NULL});
    *result = index % 2 == 1;
    return index >= 0 || error_set(error, "\"%s\" is neither true nor false", text);
}

static bool parse_choice(const char *text, const char *const *choices, int *result, struct error *error)
{
    *result = index_of(text, choices);
    if (*result >= 0)
        return true;
    g_autofree char *all = g_strjoinv(", ", (char **)choices);
    error_write(error, "\"%s\" is not one of %s", text, all);
    value_suggest(error, text, choices, NULL);
    return false;
}

/* Also gives the value as a double, for comparing with limits. */
static bool parse_quantity(enum setting_type type, const char *text, void *field, double *magnitude,
                           struct error *error)
{
    bool valid = type == SETTING_NUMBER     ? parse_number(text, field, error)
                 : type == SETTING_DURATION ? value_parse_duration(text, field, error)
                 : type == SETTING_SIZE     ? value_parse_size(text, field, error)
                                            : parse_integer(text, field, error);
    if (valid)
        *magnitude = type == SETTING_NUMBER ? *(double *)field : (double)*(int64_t *)field;
    return valid;
}

static double limit_of(enum setting_type type, const char *text)
{
    union {
        int64_t integer;
        double number;
    } field;
    double magnitude = 0;
    struct error error;
    if (!parse_quantity(type, text, &field, &magnitude, &error))
        g_error("a setting's limit is misspelt: %s", error.message);
    return magnitude;
}

static bool parse_limited(const struct setting *setting, const char *text, void *field, struct error *error)
{
    double magnitude;
    if (!parse_quantity(setting->type, text, field, &magnitude, error))
        return false;
    if (setting->least && magnitude < limit_of(setting->type, setting->least))
        return error_set(error, "%s is too small: the least is %s", text, setting->least);
    if (setting->most && magnitude > limit_of(setting->type, setting->most))
        return error_set(error, "%s is too large: the most is %s", text, setting->most);
    return true;
}

bool value_parse(const struct setting *setting, const char *text, void *field, struct arena *arena,
                 struct error *error)
{
    switch (setting->type) {
    case SETTING_BOOL:
        return parse_bool(text, field, error);
    case SETTING_CHOICE:
        return parse_choice(text, setting->choices, field, error);
    case SETTING_INTEGER:
    case SETTING_NUMBER:
    case SETTING_DURATION:
    case SETTING_SIZE:
        return parse_limited(setting, text, field, error);
    default:
        if (setting->type == SETTING_SECRET)
            secret_register(text);
        *(const char **)field = arena_copy(arena, text_from(text)).data;
        return !setting->check || setting->check(text, error);
    }
}

static bool append_variable(GString *out, const char **at, struct error *error)
{
    const char *start = *at + 2;
    size_t length = strspn(start, G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "_");
    if (length == 0 || start[length] != '}')
        return error_set(error, "write a variable as ${NAME}, or a literal ${ as $${");
    g_autofree char *name = g_strndup(start, length);
    const char *value = g_getenv(name);
    if (!value)
        return error_set(error, "the environment variable %s is not set", name);
    g_string_append(out, value);
    *at = start + length + 1;
    return true;
}

const char *value_expand(const char *text, struct arena *arena, struct error *error)
{
    g_autoptr(GString) out = g_string_new(NULL);
    bool valid = true;
    for (const char *at = text; valid && *at;) {
        if (strncmp(at, "$${", 3) == 0) {
            g_string_append(out, "${");
            at += 3;
        } else if (strncmp(at, "${", 2) == 0) {
            valid = append_variable(out, &at, error);
        } else {
            g_string_append_c(out, *at++);
        }
    }
    return valid ? arena_copy(arena, (struct text){out->str, out->len}).data : NULL;
}

/* The letters to add, remove, replace or swap with a neighbour, in any letter case. */
static size_t edit_distance(const char *word, const char *candidate)
{
    size_t width = strlen(candidate) + 1, i = 0;
    size_t *rows = g_newa(size_t, 3 * width);
    for (size_t j = 0; j < width; j++)
        rows[j] = j;
    for (; word[i]; i++) {
        size_t *row = rows + (i + 1) % 3 * width;
        const size_t *above = rows + i % 3 * width, *two_above = rows + (i + 2) % 3 * width;
        row[0] = i + 1;
        for (size_t j = 1; j < width; j++) {
            bool differs = g_ascii_tolower(word[i]) != g_ascii_tolower(candidate[j - 1]);
            row[j] = MIN(above[j - 1] + differs, MIN(above[j], row[j - 1]) + 1);
            if (i > 0 && j > 1 && word[i] == candidate[j - 2] && word[i - 1] == candidate[j - 1])
                row[j] = MIN(row[j], two_above[j - 2] + 1);
        }
    }
    return rows[i % 3 * width + width - 1];
}

const char *value_nearest(const char *word, const char *const *candidates)
{
    enum { SHORTEST_PART = 4, LONGEST_WORD = 200 };
    const char *nearest = NULL;
    size_t length = strlen(word), least = SIZE_MAX;
    for (; length <= LONGEST_WORD && *candidates; candidates++) {
        size_t distance = edit_distance(word, *candidates), size = strlen(*candidates);
        bool is_part = MIN(length, size) >= SHORTEST_PART &&
                       (strcasestr(*candidates, word) || strcasestr(word, *candidates));
        if (distance < least && (is_part || 3 * distance <= MAX(length, size))) {
            least = distance;
            nearest = *candidates;
        }
    }
    return nearest;
}

void value_suggest(struct error *error, const char *word, const char *const *candidates,
                   const char *otherwise)
{
    const char *nearest = value_nearest(word, candidates);
    size_t used = strlen(error->message);
    if (nearest) {
        g_snprintf(error->message + used, sizeof error->message - used, "; did you mean \"%s\"?", nearest);
    } else if (otherwise) {
        g_autofree char *all = g_strjoinv(", ", (char **)candidates);
        g_snprintf(error->message + used, sizeof error->message - used, "; %s %s", otherwise, all);
    }
}
