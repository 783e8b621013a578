#include "common/log.h"

#include <cJSON.h>
#include <glib.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>

#include "common/clock.h"
#include "common/secret.h"

const char *const log_level_names[] = {"debug", "info", "warning", "error", NULL};

static _Atomic enum log_level least_level = LOG_LEVEL_WARNING;
static _Atomic enum log_format line_format = LOG_FORMAT_PLAIN;

void log_configure(enum log_level least, enum log_format format)
{
    least_level = least;
    line_format = format;
}

static void format_now(char *out, size_t size)
{
    int64_t now_ms = clock_wall_ms();
    time_t seconds = now_ms / 1000;
    struct tm parts;
    size_t used = strftime(out, size, "%Y-%m-%dT%H:%M:%S", gmtime_r(&seconds, &parts));
    g_snprintf(out + used, size - used, ".%03dZ", (int)(now_ms % 1000));
}

static void append_json(GString *line, const char *time, enum log_level level, const char *message)
{
    cJSON *entry = cJSON_CreateObject();
    cJSON_AddStringToObject(entry, "time", time);
    cJSON_AddStringToObject(entry, "level", log_level_names[level]);
    cJSON_AddStringToObject(entry, "message", message);
    char *printed = cJSON_PrintUnformatted(entry);
    g_string_append(line, printed);
    cJSON_free(printed);
    cJSON_Delete(entry);
}

char *log_on_one_line(const char *text)
{
    GString *line = g_string_new(NULL);
    for (const char *at = text; *at; at++) {
        if (g_ascii_iscntrl(*at))
            g_string_append_printf(line, "\\x%02x", *at);
        else
            g_string_append_c(line, *at);
    }
    return g_string_free(line, FALSE);
}

void log_write(enum log_level level, const char *format, ...)
{
    if (level < least_level)
        return;
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *raw = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autofree char *message = secret_redact(raw);
    char time[32];
    format_now(time, sizeof time);

    g_autoptr(GString) line = g_string_new(NULL);
    enum log_format form = line_format;
    if (form == LOG_FORMAT_JSON) {
        append_json(line, time, level, message);
    } else {
        if (form == LOG_FORMAT_TEXT)
            g_string_printf(line, "%s %-7s ", time, log_level_names[level]);
        else
            g_string_assign(line, "cachewarden: ");
        g_autofree char *escaped = log_on_one_line(message);
        g_string_append(line, escaped);
    }
    g_string_append_c(line, '\n');
    fwrite(line->str, 1, line->len, stderr);
}
