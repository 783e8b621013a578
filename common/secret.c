#include "common/secret.h"

#include <glib.h>

#include "common/thread.h"

/* Our own messages never quote a password; this is the net under servers' and libraries' messages. A password
 * as short as a common word is left alone, since blanking that word everywhere would both garble messages and
 * reveal it. */
enum { SHORTEST_HIDDEN = 6 };

static GMutex lock;
static GPtrArray *secrets;
static GRegex *url_password;

/* A secret that is part of another must be hidden after it, or the rest of the other would show. */
static int compare_longest_first(const void *left, const void *right)
{
    size_t left_size = strlen(*(char *const *)left), right_size = strlen(*(char *const *)right);
    return (right_size > left_size) - (right_size < left_size);
}

void secret_register(const char *secret)
{
    if (strlen(secret) < SHORTEST_HIDDEN)
        return;
    MUTEX_HOLD(&lock);
    if (!secrets)
        secrets = g_ptr_array_new();
    if (!g_ptr_array_find_with_equal_func(secrets, secret, g_str_equal, NULL))
        g_ptr_array_add(secrets, g_strdup(secret));
    g_ptr_array_sort(secrets, compare_longest_first);
}

char *secret_redact(const char *text)
{
    g_autoptr(GString) copy = g_string_new(text);
    MUTEX_HOLD(&lock);
    for (unsigned i = 0; secrets && i < secrets->len; i++)
        g_string_replace(copy, secrets->pdata[i], "***", 0);
    if (!url_password)
        url_password = g_regex_new("(://[^:/@\\s]*:)\\S+@", 0, 0, NULL);
    g_autofree char *valid = g_utf8_make_valid(copy->str, -1);
    return g_regex_replace(url_password, valid, -1, 0, "\\1***@", 0, NULL);
}

void secret_redact_json(cJSON *item)
{
    if (cJSON_IsString(item)) {
        g_autofree char *redacted = secret_redact(item->valuestring);
        cJSON_SetValuestring(item, redacted);
    }
    for (cJSON *child = item->child; child; child = child->next)
        secret_redact_json(child);
}
