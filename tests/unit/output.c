#include "tests/unit/output.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <glib.h>
#include <stdio.h>

static char logged[4096];
static FILE *real_stderr;

void start_capture(enum log_format format)
{
    log_configure(LOG_LEVEL_INFO, format);
    real_stderr = stderr;
    stderr = fmemopen(logged, sizeof logged, "w");
}

const char *end_capture(void)
{
    fclose(stderr);
    stderr = real_stderr;
    return logged;
}

void assert_matches(const char *text, const char *pattern)
{
    if (!g_regex_match_simple(pattern, text, 0, 0))
        fail_msg("no /%s/ in:\n%.3000s", pattern, text);
}
