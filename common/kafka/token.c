#include "common/kafka/token.h"

#include <cJSON.h>
#include <math.h>

#include "common/clock.h"
#include "common/subprocess.h"
#include "common/thread.h"

enum {
    COMMAND_TIMEOUT_MS = 10000,
    LARGEST_OUTPUT = 64 * 1024,
    UNSTATED_LIFE_MS = 60000,
    LONGEST_LIFE_MS = 3600000,
    FAILURE_KEPT_MS = 5000, /* less than the 10 s after which librdkafka asks again */
};

/* NaN if there is none. Some providers write numbers as strings. */
static double number_in(const cJSON *object, const char *name)
{
    const cJSON *member = cJSON_GetObjectItemCaseSensitive(object, name);
    return cJSON_IsString(member) ? g_ascii_strtod(member->valuestring, NULL) : cJSON_GetNumberValue(member);
}

/* In seconds since 1970, or NaN unless the token is a JWT that says. */
static double jwt_expiry(const char *token)
{
    g_auto(GStrv) parts = g_strsplit(token, ".", 3);
    g_autofree char *padded = g_strconcat(g_strv_length(parts) == 3 ? parts[1] : "", "===", NULL);
    g_strdelimit(g_strdelimit(padded, "-", '+'), "_", '/');
    padded[strlen(padded) / 4 * 4] = '\0';
    gsize size;
    g_autofree guchar *payload = g_base64_decode(padded, &size);
    cJSON *claims = cJSON_ParseWithLength((const char *)payload, size);
    double expiry = number_in(claims, "exp");
    cJSON_Delete(claims);
    return expiry;
}

static bool is_one_word(const char *text)
{
    const char *end = text;
    while (g_ascii_isgraph(*end))
        end++;
    return end > text && !*end;
}

bool kafka_token_parse(const char *output, int64_t now_ms, struct kafka_token *token, struct error *error)
{
    g_autofree char *value = g_strstrip(g_strdup(output));
    cJSON *response = value[0] == '{' ? cJSON_Parse(value) : NULL;
    if (value[0] == '{') {
        g_free(value);
        value = g_strdup(cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(response, "access_token")));
    }
    double stated_ms = number_in(response, "expires_in") * 1000;
    cJSON_Delete(response);
    if (!value || !is_one_word(value))
        return error_set(error, "it must print one token, or JSON with an access_token, and nothing else");
    double life_ms = fmin(stated_ms, jwt_expiry(value) * 1000 - (double)now_ms); /* fmin passes over a NaN */
    if (life_ms < 1)
        return error_set(error, "it printed a token that has expired");
    token->expires_ms =
        now_ms + (isnan(life_ms) ? UNSTATED_LIFE_MS : (int64_t)fmin(life_ms, LONGEST_LIFE_MS));
    token->value = g_steal_pointer(&value);
    return true;
}

struct outcome {
    struct kafka_token token; /* with no value after a failure */
    struct error failure;
    int64_t fresh_until_ms;
};

/* librdkafka asks again after four fifths of the life that it was told of, so it never gets a token twice. */
static void renew(const char *command, struct outcome *outcome)
{
    g_auto(GStrv) arguments = NULL;
    g_shell_parse_argv(command, NULL, &arguments, NULL);
    g_clear_pointer(&outcome->token.value, g_free);
    g_autofree char *output =
        subprocess_capture(arguments, COMMAND_TIMEOUT_MS, LARGEST_OUTPUT, &outcome->failure);
    int64_t now_ms = clock_wall_ms();
    bool has_token = output && kafka_token_parse(output, now_ms, &outcome->token, &outcome->failure);
    outcome->fresh_until_ms =
        clock_monotonic_ms() + (has_token ? (outcome->token.expires_ms - now_ms) / 2 : FAILURE_KEPT_MS);
}

bool kafka_token_get(const char *command, struct kafka_token *token, struct error *error)
{
    static GMutex lock;
    static GHashTable *outcomes; /* by command */
    MUTEX_HOLD(&lock);
    if (!outcomes)
        outcomes = g_hash_table_new(g_str_hash, g_str_equal);
    struct outcome *outcome = g_hash_table_lookup(outcomes, command);
    if (!outcome) {
        outcome = g_new0(struct outcome, 1);
        g_hash_table_insert(outcomes, g_strdup(command), outcome);
    }
    if (clock_monotonic_ms() >= outcome->fresh_until_ms)
        renew(command, outcome);
    *token = (struct kafka_token){g_strdup(outcome->token.value), outcome->token.expires_ms};
    if (!token->value)
        error_write(error, "kafka.token_command gave no token: %s", outcome->failure.message);
    return token->value;
}

bool kafka_token_check_command(const char *command, struct error *error)
{
    g_auto(GStrv) words = NULL;
    if (!g_shell_parse_argv(command, NULL, &words, NULL))
        return error_set(error, "it must be a program and its arguments, with every quote closed");
    /* An error would quote NAME=secret as the program's name, and curl would take a pipe's words for hosts.
     */
    bool needs_shell = g_regex_match_simple("^\\w+=", words[0], 0, 0);
    for (char **word = words; *word; word++)
        needs_shell |= g_strv_contains((const char *[]){"|", "||", "&&", ";", NULL}, *word);
    return !needs_shell ||
           error_set(error,
                     "no shell runs it: put a pipe or a NAME=value in a script, or inside sh -c '...'");
}
