#include "worker/cli/command.h"

#include <stdio.h>

#include "common/config/value.h"

static const char default_path[] = "cachewarden.yaml";
static GSList *commands;

static int compare_names(const void *left, const void *right)
{
    return strcmp(((const struct command *)left)->name, ((const struct command *)right)->name);
}

void command_register(const struct command *command)
{
    commands = g_slist_insert_sorted(commands, (void *)command, compare_names);
}

enum exit_status command_fail(enum exit_status status, const struct error *error)
{
    log_error("%s", error->message);
    return status;
}

/* Lists the commands whose names start with `prefix`, and returns how many there are. */
static int list_commands(FILE *out, const char *prefix)
{
    int count = 0;
    for (GSList *link = commands; link; link = link->next) {
        const struct command *command = link->data;
        if (!g_str_has_prefix(command->name, prefix))
            continue;
        if (count++ == 0)
            fputs("Usage: cachewarden COMMAND [-c FILE] [OPTION...]\n\n"
                  "Keeps Redis and MySQL in step.\n\nCommands:\n",
                  out);
        fprintf(out, "  %-20s %s\n", command->name, command->summary);
    }
    if (count > 0)
        fprintf(
            out,
            "\nFILE defaults to $CACHEWARDEN_CONFIG, then ./%s. COMMAND --help lists a command's options.\n"
            "Exit status: 0 success, 1 failure, 2 bad usage or configuration. --version prints the "
            "version.\n",
            default_path);
    return count;
}

static const struct command *find(const char *name)
{
    GSList *link = g_slist_find_custom(commands, &(struct command){.name = name}, compare_names);
    return link ? link->data : NULL;
}

static enum exit_status refuse_unknown(const char *word)
{
    g_autoptr(GPtrArray) names = g_ptr_array_new();
    for (GSList *link = commands; link; link = link->next)
        g_ptr_array_add(names, (char *)((const struct command *)link->data)->name);
    g_ptr_array_add(names, NULL);
    struct error error;
    error_write(&error, "unknown command \"%s\"", word);
    value_suggest(&error, word, (const char *const *)names->pdata, NULL);
    log_error("%s (see cachewarden --help)", error.message);
    return EXIT_USAGE;
}

static bool parse_options(const struct command *command, char **path, struct invocation *invocation,
                          struct error *error)
{
    const GOptionEntry shared[] = {
        {"config", 'c', 0, G_OPTION_ARG_FILENAME, path, "The configuration file", "FILE"}, {0}};
    g_autofree char *program = g_strconcat("cachewarden ", command->name, NULL);
    g_set_prgname(program);
    g_autoptr(GOptionContext) context = g_option_context_new(command->arguments);
    g_option_context_set_summary(context, command->summary);
    g_option_context_add_main_entries(context, shared, NULL);
    if (command->options)
        g_option_context_add_main_entries(context, command->options, NULL);
    g_autoptr(GError) failure = NULL;
    bool valid =
        g_option_context_parse(context, &invocation->argument_count, &invocation->arguments, &failure) ||
        error_set(error, "%s; see cachewarden %s --help", failure->message, command->name);

    /* GLib leaves the program's name, and a "--" that protects an argument starting with a dash. */
    int kept = 0;
    bool has_seen_separator = false;
    for (int i = 1; i < invocation->argument_count; i++) {
        if (!has_seen_separator && strcmp(invocation->arguments[i], "--") == 0)
            has_seen_separator = true;
        else
            invocation->arguments[kept++] = invocation->arguments[i];
    }
    invocation->arguments[kept] = NULL;
    invocation->argument_count = kept;
    return valid &&
           (command->arguments || kept == 0 ||
            error_set(error, "%s takes no argument such as \"%s\"", command->name, invocation->arguments[0]));
}

static bool load_configuration(const struct command *command, const char *path, struct invocation *invocation,
                               struct error *error)
{
    if (!path)
        path = g_getenv("CACHEWARDEN_CONFIG");
    invocation->path = path ? path : default_path;
    if (command->takes_path_only)
        return true;
    if (!path && !g_file_test(default_path, G_FILE_TEST_EXISTS))
        return command->configuration_optional || error_set(error,
                                                            "there is no ./%s; name the configuration with "
                                                            "-c FILE, or create one with `cachewarden init`",
                                                            default_path);
    invocation->configuration = configuration_load(invocation->path, error);
    return invocation->configuration;
}

static enum exit_status invoke(const struct command *command, int count, char **arguments)
{
    struct invocation invocation = {.arguments = arguments, .argument_count = count};
    struct error error;
    g_autofree char *path = NULL;
    bool usable = parse_options(command, &path, &invocation, &error) &&
                  load_configuration(command, path, &invocation, &error);
    enum exit_status status = usable ? command->run(&invocation) : command_fail(EXIT_USAGE, &error);
    configuration_release(invocation.configuration);
    return status;
}

static bool asks_for_help(const char *word)
{
    return g_strv_contains((const char *[]){"--help", "-h", "help", NULL}, word);
}

/* How many leading arguments are the -c option, which may come before the command's name. */
static int count_leading_option(int count, char **arguments)
{
    if (count > 2 && g_str_has_prefix(arguments[1], "--config="))
        return 1;
    return count > 3 && (strcmp(arguments[1], "-c") == 0 || strcmp(arguments[1], "--config") == 0) ? 2 : 0;
}

enum exit_status command_dispatch(int count, char **arguments)
{
    if (count < 2 || asks_for_help(arguments[1])) {
        list_commands(count < 2 ? stderr : stdout, "");
        return count < 2 ? EXIT_USAGE : EXIT_OK;
    }
    if (strcmp(arguments[1], "--version") == 0) {
        printf("cachewarden %s\n", CACHEWARDEN_VERSION);
        return EXIT_OK;
    }
    int first = 1 + count_leading_option(count, arguments);
    const char *second = first + 1 < count ? arguments[first + 1] : "";
    char name[64];
    g_snprintf(name, sizeof name, "%s %s", arguments[first], second);
    int words = find(name) ? 2 : 1;
    const struct command *command = find(words == 2 ? name : arguments[first]);
    if (command) {
        memmove(arguments + words, arguments, (size_t)first * sizeof *arguments);
        return invoke(command, count - words, arguments + words);
    }
    g_snprintf(name, sizeof name, "%s ", arguments[first]);
    if (list_commands(asks_for_help(second) ? stdout : stderr, name) == 0)
        return refuse_unknown(arguments[first]);
    return asks_for_help(second) ? EXIT_OK : EXIT_USAGE;
}
