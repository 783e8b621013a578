#include "worker/doctor/diagnosis.h"

#include <glib.h>

#include "common/json/output.h"

cJSON *diagnosis_new(const char *node)
{
    cJSON *diagnosis = cJSON_CreateObject();
    cJSON_AddStringToObject(diagnosis, "node", node);
    cJSON_AddArrayToObject(diagnosis, "findings");
    return diagnosis;
}

static void add_finding(cJSON *diagnosis, const char *check, const char *level, const char *message,
                        const char *advice)
{
    cJSON *finding = json_append_object(cJSON_GetObjectItem(diagnosis, "findings"));
    cJSON_AddStringToObject(finding, "check", check);
    cJSON_AddStringToObject(finding, "level", level);
    cJSON_AddStringToObject(finding, "message", message);
    if (advice)
        cJSON_AddStringToObject(finding, "advice", advice);
}

void diagnosis_add(cJSON *diagnosis, const char *check, const char *advice, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    add_finding(diagnosis, check, advice ? "warning" : "ok", message, advice);
}

void diagnosis_skip(cJSON *diagnosis, const char *check, const char *reason)
{
    add_finding(diagnosis, check, "unknown", reason, NULL);
}
