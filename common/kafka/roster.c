#include "common/kafka/roster.h"

#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

#include "common/clock.h"
#include "common/kafka/query.h"

static const char *plain_client_id(const struct kafka_settings *settings)
{
    const char *id = kafka_property(settings, "client.id");
    return id ? id : KAFKA_CLIENT_ID;
}

/* Both halves share these, so that the same instance gives way in both of their groups. */
static int64_t started_ms;
static uint64_t random_name;

static void *identify_process(void *unused)
{
    started_ms = clock_wall_ms();
    random_name = (uint64_t)g_random_int() << 32 | g_random_int();
    return unused;
}

struct member roster_introduce(const struct kafka_settings *settings)
{
    static GOnce once = G_ONCE_INIT;
    g_once(&once, identify_process, NULL);
    const char *instance = kafka_property(settings, "group.instance.id");
    struct member self = {.started_ms = started_ms, .is_static = instance};
    g_snprintf(self.name, sizeof self.name, "%016" PRIx64,
               instance ? XXH3_64bits_withSeed(instance, strlen(instance), g_str_hash(settings->group))
                        : random_name);
    return self;
}

char *roster_client_id(const struct kafka_settings *settings, const struct member *self)
{
    return g_strdup_printf("%s-member.%s.%" PRId64, plain_client_id(settings), self->name, self->started_ms);
}

static bool parse_client_id(const char *client_id, struct member *member)
{
    const char *suffix = g_strrstr(client_id, "-member.");
    return suffix && sscanf(suffix, "-member.%16[0-9a-f].%18" SCNd64, member->name, &member->started_ms) == 2;
}

bool roster_identify(rd_kafka_t *client, struct member *self)
{
    g_autofree char *client_id = kafka_read_property(rd_kafka_conf(client), "client.id");
    return parse_client_id(client_id, self);
}

static void add_members(const struct roster *roster, const rd_kafka_ConsumerGroupDescription_t *group,
                        const struct member *self, GArray *members)
{
    const char *own_instance = self ? kafka_property(roster->settings, "group.instance.id") : NULL;
    for (size_t i = 0; i < rd_kafka_ConsumerGroupDescription_member_count(group); i++) {
        const rd_kafka_MemberDescription_t *description = rd_kafka_ConsumerGroupDescription_member(group, i);
        const char *client_id = rd_kafka_MemberDescription_client_id(description);
        const char *instance = rd_kafka_MemberDescription_group_instance_id(description);
        const char *host = rd_kafka_MemberDescription_host(description);
        const rd_kafka_topic_partition_list_t *partitions =
            rd_kafka_MemberAssignment_partitions(rd_kafka_MemberDescription_assignment(description));
        struct member member = {.is_static = instance};
        g_strlcpy(member.host, host + (host[0] == '/'), sizeof member.host);
        /* Release 0.1 has the plain id, and leaves a trace in its store only while it has partitions. */
        bool is_ours = parse_client_id(client_id, &member) ||
                       (strcmp(client_id, plain_client_id(roster->settings)) == 0 && partitions->cnt > 0);
        bool is_self = (self && strcmp(member.name, self->name) == 0) ||
                       (instance && !g_strcmp0(instance, own_instance));
        if (is_ours && !is_self)
            g_array_append_val(members, member);
    }
}

/* Left to find the coordinator itself, librdkafka uses freed memory after a request that timed out. */
static void ask_broker(const struct roster *roster, int32_t broker, rd_kafka_queue_t *queue)
{
    rd_kafka_AdminOptions_t *options =
        rd_kafka_AdminOptions_new(roster->client, RD_KAFKA_ADMIN_OP_DESCRIBECONSUMERGROUPS);
    rd_kafka_AdminOptions_set_request_timeout(options, KAFKA_QUERY_TIMEOUT_MS, NULL, 0);
    rd_kafka_AdminOptions_set_broker(options, broker, NULL, 0);
    rd_kafka_AdminOptions_set_opaque(options, GINT_TO_POINTER(broker));
    rd_kafka_DescribeConsumerGroups(roster->client, (const char *[]){roster->group_id}, 1, options, queue);
    rd_kafka_AdminOptions_destroy(options);
}

/* Returns how many brokers it asked. */
static int ask(const struct roster *roster, rd_kafka_queue_t *queue, struct error *error)
{
    if (roster->knows_coordinator) {
        ask_broker(roster, roster->coordinator, queue);
        return 1;
    }
    const struct rd_kafka_metadata *metadata;
    rd_kafka_resp_err_t failure =
        rd_kafka_metadata(roster->client, true, NULL, &metadata, KAFKA_QUERY_TIMEOUT_MS);
    if (failure) {
        error_write(error, "%s", rd_kafka_err2str(failure));
        return 0;
    }
    int count = metadata->broker_cnt;
    for (int i = 0; i < count; i++)
        ask_broker(roster, metadata->brokers[i].id, queue);
    rd_kafka_metadata_destroy(metadata);
    return count;
}

bool roster_list(struct roster *roster, const struct member *self, GArray *members, struct error *error)
{
    rd_kafka_queue_t *queue = rd_kafka_queue_new(roster->client);
    error_write(error, "no broker answers for it");
    int left = ask(roster, queue, error);
    roster->knows_coordinator = roster->is_refused = false;
    for (rd_kafka_event_t *event;
         left > 0 && (event = rd_kafka_queue_poll(queue, 2 * KAFKA_QUERY_TIMEOUT_MS)); left--) {
        size_t count = 0;
        const rd_kafka_ConsumerGroupDescription_t **groups =
            rd_kafka_event_error(event) ? NULL
                                        : rd_kafka_DescribeConsumerGroups_result_groups(
                                              rd_kafka_event_DescribeConsumerGroups_result(event), &count);
        const rd_kafka_error_t *failure =
            count > 0 ? rd_kafka_ConsumerGroupDescription_error(groups[0]) : NULL;
        if (count > 0 && !roster->knows_coordinator &&
            (!failure || rd_kafka_error_code(failure) == RD_KAFKA_RESP_ERR_GROUP_ID_NOT_FOUND)) {
            roster->knows_coordinator = true;
            roster->coordinator = GPOINTER_TO_INT(rd_kafka_event_opaque(event));
            add_members(roster, groups[0], self, members);
        } else if (failure && rd_kafka_error_code(failure) != RD_KAFKA_RESP_ERR_NOT_COORDINATOR) {
            roster->is_refused |=
                rd_kafka_error_code(failure) == RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED;
            error_write(error, "%s", rd_kafka_err2str(rd_kafka_error_code(failure)));
        }
        rd_kafka_event_destroy(event);
    }
    rd_kafka_queue_destroy(queue);
    return roster->knows_coordinator ||
           error_prefix(error, "cannot list the members of %s", roster->group_id);
}
