#include "common/error.h"

#include <glib.h>

void error_write(struct error *error, const char *format, ...)
{
    struct error written; /* apart, because an argument may be the old message */
    va_list arguments;
    va_start(arguments, format);
    g_vsnprintf(written.message, sizeof written.message, format, arguments);
    va_end(arguments);
    g_strlcpy(error->message, written.message, sizeof error->message);
    error->code = ERROR_OTHER;
}

void error_prepend(struct error *error, const char *format, ...)
{
    struct error context;
    va_list arguments;
    va_start(arguments, format);
    g_vsnprintf(context.message, sizeof context.message, format, arguments);
    va_end(arguments);
    enum error_code code = error->code;
    error_write(error, "%s: %s", context.message, error->message);
    error->code = code;
}
