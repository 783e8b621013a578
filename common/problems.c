#include "common/problems.h"

#include "common/clock.h"
#include "common/log.h"
#include "common/metrics.h"
#include "common/secret.h"
#include "common/thread.h"

METRIC(problem_metric, METRIC_GAUGE, "problem",
       "1 for each condition under which keys may be going stale or writes are waiting. The log and `status` "
       "give the cause.",
       "kind", "subject");

struct problem {
    char *kind;
    char *subject;
    char *message;
    int64_t since_ms;
};

static GMutex lock;
static GTree *problems; /* each is its own key */
static _Atomic int64_t patience_ms = 30000;

static int compare_problems(const void *left_key, const void *right_key)
{
    const struct problem *left = left_key, *right = right_key;
    int order = strcmp(left->kind, right->kind);
    return order != 0 ? order : strcmp(left->subject, right->subject);
}

__attribute__((constructor)) static void create_problems(void)
{
    problems = g_tree_new(compare_problems);
}

void problem_raise(const char *kind, const char *subject, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    MUTEX_HOLD(&lock);
    struct problem *problem =
        g_tree_lookup(problems, &(struct problem){(char *)kind, (char *)subject, NULL, 0});
    if (!problem) {
        problem = g_new(struct problem, 1);
        *problem = (struct problem){g_strdup(kind), g_strdup(subject), NULL, clock_monotonic_ms()};
        g_tree_insert(problems, problem, problem);
        series_set(metric_series(&problem_metric, kind, subject), 1);
        log_error("%s", message);
    }
    g_free(problem->message);
    problem->message = secret_redact(message);
}

static void remove_problem(struct problem *problem)
{
    log_info("the problem %s of %s is over", problem->kind, problem->subject);
    metric_forget(&problem_metric, problem->kind, problem->subject);
    g_tree_remove(problems, problem);
    g_free(problem->kind);
    g_free(problem->subject);
    g_free(problem->message);
    g_free(problem);
}

void problem_clear(const char *kind, const char *subject)
{
    const struct problem first = {(char *)kind, (char *)(subject ? subject : ""), NULL, 0};
    MUTEX_HOLD(&lock);
    for (GTreeNode *node; (node = g_tree_lower_bound(problems, &first));) {
        struct problem *problem = g_tree_node_value(node);
        if (strcmp(problem->kind, kind) != 0 || (subject && strcmp(problem->subject, subject) != 0))
            break;
        remove_problem(problem);
    }
}

int64_t problem_patience_ms(void)
{
    return patience_ms;
}

void problems_set_patience(int64_t wait_ms)
{
    patience_ms = wait_ms;
}

cJSON *problems_describe(void)
{
    cJSON *list = cJSON_CreateArray();
    MUTEX_HOLD(&lock);
    for (GTreeNode *node = g_tree_node_first(problems); node; node = g_tree_node_next(node)) {
        const struct problem *problem = g_tree_node_value(node);
        cJSON *entry = cJSON_CreateObject();
        cJSON_AddItemToArray(list, entry);
        cJSON_AddStringToObject(entry, "kind", problem->kind);
        cJSON_AddStringToObject(entry, "subject", problem->subject);
        cJSON_AddStringToObject(entry, "message", problem->message);
        cJSON_AddNumberToObject(entry, "age_seconds",
                                (double)(clock_monotonic_ms() - problem->since_ms) / 1000);
    }
    return list;
}
