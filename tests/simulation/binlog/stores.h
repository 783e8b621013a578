/* Where checkpoints are kept: the hash in the model of Redis, and each instance's state directory. */
#pragma once

#include "worker/sources/binlog/checkpoint.h"

/* `on_stored` is called with each checkpoint that Redis accepts. */
void stores_begin(void (*on_stored)(const struct binlog_checkpoint *checkpoint));
void stores_evict_hash(void);

/* The newest that Redis has, or that an instance's directory has. False if there is none. */
bool stores_read_redis(struct binlog_checkpoint *newest);
bool stores_read_directory(int instance, struct binlog_checkpoint *newest);
