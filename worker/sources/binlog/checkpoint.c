#include "worker/sources/binlog/checkpoint.h"

#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

#include "worker/rules/rule.h"

struct reader_identity reader_identity_of(uint64_t server, const struct rule_settings *rules)
{
    struct reader_identity identity = {.server = server,
                                       .rule_count = MIN(rules->rules.count, CHECKPOINT_MOST_RULES)};
    uint64_t sum = XXH3_64bits_withSeed(rules->time_zone_name, strlen(rules->time_zone_name), server);
    for (size_t i = 0; i < rules->rules.count; i++) {
        const struct rule *rule = rules_at(rules, i);
        uint64_t whole = setting_section_fingerprint(&rule_section, rule);
        sum += whole;
        if (i < identity.rule_count) {
            identity.rules[i].table = XXH32(rule->table_text, strlen(rule->table_text), 0);
            identity.rules[i].whole = (uint32_t)whole;
        }
    }
    g_snprintf(identity.id, sizeof identity.id, "%016" PRIx64, sum);
    return identity;
}

uint32_t reader_identity_hash_rules(const struct reader_identity *identity)
{
    uint32_t sum = 0;
    for (size_t i = 0; i < identity->rule_count; i++)
        sum += identity->rules[i].whole;
    return sum;
}

/* The version, the id, the server, the rules, two times, the offset, and then what a commit in Kafka holds.
 */
void binlog_checkpoint_format(const struct binlog_checkpoint *checkpoint, GString *out)
{
    const struct reader_identity *reader = &checkpoint->reader;
    g_autoptr(GString) log = g_string_new(NULL);
    progress_log_format(&checkpoint->log, &checkpoint->done, checkpoint->saved_ms, log);
    g_string_printf(out, "1 %s %016" PRIx64 " r", reader->id, reader->server);
    for (size_t i = 0; i < reader->rule_count; i++)
        g_string_append_printf(out, "%08" PRIx32 "%08" PRIx32, reader->rules[i].table,
                               reader->rules[i].whole);
    g_string_append_printf(out, " %" PRId64 " %" PRId64 " %" PRId64 " %s", checkpoint->saved_ms,
                           checkpoint->done_time_ms, checkpoint->done.offset, log->str);
}

bool binlog_checkpoint_parse(const char *text, struct binlog_checkpoint *checkpoint)
{
    *checkpoint = (struct binlog_checkpoint){0};
    struct reader_identity *reader = &checkpoint->reader;
    int64_t offset, saved_ms;
    int used = 0;
    if (!g_str_has_prefix(text, "1 ") ||
        sscanf(text, "1 %16[0-9a-f] %16" SCNx64 " r%n", reader->id, &reader->server, &used) != 2 || used == 0)
        return false;
    for (text += used; g_ascii_isxdigit(*text) && reader->rule_count < CHECKPOINT_MOST_RULES; text += used) {
        if (sscanf(text, "%8" SCNx32 "%8" SCNx32 "%n", &reader->rules[reader->rule_count].table,
                   &reader->rules[reader->rule_count].whole, &used) != 2)
            return false;
        reader->rule_count++;
    }
    if (sscanf(text, " %18" SCNd64 " %18" SCNd64 " %18" SCNd64 " %n", &saved_ms, &checkpoint->done_time_ms,
               &offset, &used) != 3)
        return false;
    checkpoint->done = progress_log_parse(&checkpoint->log, offset, text + used);
    checkpoint->saved_ms = *checkpoint->done.proof ? MAX(saved_ms, 0) : 0;
    return checkpoint->saved_ms > 0;
}

int64_t binlog_checkpoint_kinship(const struct reader_identity *heir, const struct reader_identity *other,
                                  bool is_leased)
{
    enum { STEP = 2 * CHECKPOINT_MOST_RULES };
    int64_t same_tables = 0, same_rules = 0;
    for (size_t i = 0; i < heir->rule_count; i++) {
        bool has_table = false, has_rule = false;
        for (size_t j = 0; j < other->rule_count; j++) {
            has_table |= heir->rules[i].table == other->rules[j].table;
            has_rule |= heir->rules[i].whole == other->rules[j].whole;
        }
        same_tables += has_table;
        same_rules += has_rule;
    }
    /* The same rules on another server come first unless they are in use there, which makes that another
     * shard. */
    bool has_failed_over =
        !is_leased && same_rules == (int64_t)heir->rule_count && heir->rule_count == other->rule_count;
    int64_t rank = has_failed_over ? 2 : heir->server == other->server;
    return same_tables > 0 ? ((rank * STEP + same_rules) * STEP + same_tables) * 2 + !is_leased : 0;
}
