#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>
#include <glib.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/descriptors.h"
#include "common/subprocess.h"
#include "common/thread.h"

enum { LIMIT = 64 };

static int lower_limit(void **state)
{
    static struct rlimit before;
    *state = &before;
    getrlimit(RLIMIT_NOFILE, &before);
    return setrlimit(RLIMIT_NOFILE, &(struct rlimit){LIMIT, before.rlim_max});
}

static int restore_limit(void **state)
{
    return setrlimit(RLIMIT_NOFILE, *state);
}

static void spare_descriptors_are_counted_wherever_they_are(void **state)
{
    (void)state;
    int held[LIMIT], count = 0;
    while ((held[count] = eventfd(0, 0)) >= 0)
        count++;
    struct error error;
    for (int spare = 0; spare < count; spare++) {
        assert_false(descriptors_check_spare(spare + 1, &error));
        assert_non_null(strstr(error.message, "raise the limit of 64"));
        close(held[spare % 2 ? spare / 2 : count - 1 - spare / 2]);
        assert_true(descriptors_check_spare(spare + 1, &error));
    }
}

static void *ask_for_too_many(void *is_done)
{
    struct error error;
    for (int i = 0; i < 2000 && !descriptors_check_spare(LIMIT, &error); i++) {
    }
    *(atomic_bool *)is_done = true;
    return NULL;
}

/* Another thread may be inside libevent, which ends the process when it gets none. */
static void counting_descriptors_leaves_them_to_other_threads(void **state)
{
    (void)state;
    atomic_bool is_done = false;
    struct thread thread;
    thread_start(&thread, "counting", ask_for_too_many, &is_done);
    int refusals = 0;
    while (!is_done)
        refusals += close(eventfd(0, 0)) != 0;
    thread_join(&thread);
    assert_int_equal(refusals, 0);
}

/* A container's first process inherits orphans, as a subreaper does. */
static void a_killed_command_leaves_no_zombie(void **state)
{
    (void)state;
    assert_int_equal(prctl(PR_SET_CHILD_SUBREAPER, 1), 0);
    struct error error;
    assert_null(subprocess_capture((char *[]){"sh", "-c", "sleep 600 & yes", NULL}, 60000, 100, &error));
    assert_non_null(strstr(error.message, "printed more than"));
    assert_int_equal(waitpid(-1, NULL, WNOHANG), -1);
    assert_int_equal(errno, ECHILD);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(spare_descriptors_are_counted_wherever_they_are, lower_limit,
                                        restore_limit),
        cmocka_unit_test_setup_teardown(counting_descriptors_leaves_them_to_other_threads, lower_limit,
                                        restore_limit),
        cmocka_unit_test(a_killed_command_leaves_no_zombie)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
