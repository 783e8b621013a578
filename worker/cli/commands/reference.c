#include <stdio.h>

#include "common/config/describe.h"
#include "common/json/output.h"
#include "common/metrics.h"
#include "worker/cli/command.h"

static const char generated_note[] =
    "<!-- Generated from the definitions in the source by `make reference`. -->\n";

static const char settings_introduction[] =
    "# Configuration\n\n"
    "One YAML file, named by `-c FILE`, `$CACHEWARDEN_CONFIG` or else `./cachewarden.yaml`. A section is "
    "needed only if a\n"
    "configured feature uses it. An unknown setting, a bad value or an unset variable is an error that gives "
    "the line.\n\n"
    "| Form | Examples |\n|---|---|\n"
    "| Environment variable, in any value | `${MYSQL_PASSWORD}`; `$${` is a literal `${` |\n"
    "| Duration | `250ms`, `1.5s`, `10m`, `1h30m`, `7d`; only `0` needs no unit |\n"
    "| Size, counted in 1,024s | `512KB`, `64MB`, `2GB` |\n"
    "| True or false, in any letter case | `true`, `yes`, `on`; `false`, `no`, `off` |\n"
    "| List | `[a, b]`, or a single value |\n"
    "| Password in a URL | As it is, except that `%` is written `%25`. A `password_file` needs no escaping "
    "|\n\n"
    "Relative paths start from the working directory. The file may hold up to 16MB, nested up to 32 deep.\n\n"
    "SIGHUP reloads the log settings, invalidation's topics and rules, and write-behind's tables. A file "
    "with an error is\n"
    "refused and the old settings stay. The other settings take a restart.\n\n"
    "## Top level\n\n";

static void append_metrics(GString *out)
{
    g_string_append(
        out,
        "# Metrics\n\n"
        "`/metrics` serves these in the Prometheus text format. Each name starts with `cachewarden_`.\n\n"
        "| Name | Type | Labels | Meaning |\n|---|---|---|---|\n");
    for (unsigned i = 0; i < metrics_all()->len; i++) {
        const struct metric *metric = metrics_all()->pdata[i];
        g_autofree char *labels = g_strjoinv(", ", (char **)metric->labels);
        g_string_append_printf(out, "| `%s` | %s | %s | %s |\n", metric->name, metric_type_name(metric->type),
                               labels, metric->help);
    }
}

static void print_schema(void)
{
    cJSON *schema = describe_as_schema(configuration_section());
    cJSON_AddStringToObject(schema, "title", "cachewarden configuration");
    cJSON_AddStringToObject(schema, "$schema", "https://json-schema.org/draft/2020-12/schema");
    json_print(schema);
}

static enum exit_status run(const struct invocation *invocation)
{
    const char *subject = invocation->argument_count == 1 ? invocation->arguments[0] : "";
    if (!g_strv_contains((const char *[]){"settings", "metrics", "schema", NULL}, subject)) {
        log_error("say which reference: settings, metrics or schema");
        return EXIT_USAGE;
    }
    if (strcmp(subject, "schema") == 0) {
        print_schema();
        return EXIT_OK;
    }
    g_autoptr(GString) page = g_string_new(generated_note);
    if (strcmp(subject, "metrics") == 0)
        append_metrics(page);
    else
        describe_as_markdown(configuration_section(), g_string_append(page, settings_introduction));
    fputs(page->str, stdout);
    return EXIT_OK;
}

COMMAND(reference_command) = {
    .name = "reference",
    .arguments = "settings|metrics|schema",
    .summary = "Print every setting, every metric, or the configuration's JSON Schema",
    .takes_path_only = true,
    .run = run,
};
