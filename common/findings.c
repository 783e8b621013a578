#include "common/findings.h"

#include <glib.h>

#include "common/secret.h"

void findings_add(struct findings *findings, enum finding_level level, const char *advice, const char *format,
                  ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *raw = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autofree char *message = secret_redact(raw);
    g_autofree char *safe_advice = advice ? secret_redact(advice) : NULL;
    findings->counts[level]++;
    findings->show(findings->context, level, message, safe_advice);
}
