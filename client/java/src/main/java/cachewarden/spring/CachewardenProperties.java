package cachewarden.spring;

import java.time.Duration;
import java.util.Map;
import org.springframework.boot.context.properties.ConfigurationProperties;
import org.springframework.boot.context.properties.bind.DefaultValue;
import org.springframework.util.Assert;
import org.springframework.util.unit.DataSize;

/**
 * The properties under {@code cachewarden}.
 *
 * @param enabled whether to put the application's Redis caches on leases
 * @param lease how long a load may take and still be cached, and how long others wait for it
 * @param absentTtl how long a null is cached, unless the TTL is shorter; 0 turns this off
 * @param tagTtl how long a tag lasts
 * @param maxLoads the most loaders that run at once, in all caches that have no cap of their own
 * @param loadWait how long a read waits for its turn to load
 * @param maxTransactionAge a load inside an older transaction is not cached
 * @param breaker the circuit breakers of Redis and of each cache's loaders
 * @param redis the limits on calls to Redis
 * @param localCache a local cache for each cache
 * @param caches the settings of single caches, by name
 * @param deleteTopic one of the worker's invalidate.message_topics
 * @param writeTopic one of the worker's write_behind.topics
 * @param writeStream one of the worker's write_behind.streams
 * @param database the database of writes that name a bare table
 * @param sendTimeout how long Kafka may take to acknowledge a message
 */
@ConfigurationProperties("cachewarden")
public record CachewardenProperties(
        @DefaultValue("true") boolean enabled,
        @DefaultValue("5s") Duration lease,
        @DefaultValue("30s") Duration absentTtl,
        @DefaultValue("7d") Duration tagTtl,
        @DefaultValue("16") int maxLoads,
        @DefaultValue("2s") Duration loadWait,
        @DefaultValue("500ms") Duration maxTransactionAge,
        @DefaultValue Breaker breaker,
        @DefaultValue RedisLimits redis,
        Local localCache,
        @DefaultValue Map<String, CacheSettings> caches,
        String deleteTopic,
        String writeTopic,
        String writeStream,
        String database,
        @DefaultValue("10s") Duration sendTimeout) {

    public CachewardenProperties {
        requireAtLeast(1, lease, "lease");
        requireAtLeast(0, absentTtl, "absent-ttl");
        requireAtLeast(1, tagTtl, "tag-ttl");
        requireAtLeast(0, loadWait, "load-wait");
        requireAtLeast(100, sendTimeout, "send-timeout");
        Assert.isTrue(maxLoads > 0, "max-loads must be at least 1");
        Assert.isTrue(writeTopic == null || writeStream == null, "set write-topic or write-stream, not both");
    }

    /** Opens after that many failures in a row, and lets one call through after each pause. */
    public record Breaker(@DefaultValue("5") int failures, @DefaultValue("1s") Duration pause) {
        public Breaker {
            Assert.isTrue(failures >= 0, "breaker.failures cannot be negative");
            requireAtLeast(1, pause, "breaker.pause");
        }
    }

    /** Lettuce would otherwise hold each read for a minute while Redis is down. */
    public record RedisLimits(@DefaultValue("5s") Duration timeout) {
        public RedisLimits {
            requireAtLeast(1, timeout, "redis.timeout");
        }
    }

    /** A cache in this process. Its size counts the values' serialized bytes. */
    public record Local(DataSize size, @DefaultValue("1m") Duration ttl, @DefaultValue("1s") Duration maxLag) {
        public Local {
            Assert.isTrue(size != null && size.toKilobytes() > 0, "local-cache.size must be at least 1KB");
            requireAtLeast(1, ttl, "local-cache.ttl");
            requireAtLeast(200, maxLag, "local-cache.max-lag");
        }
    }

    /** One cache's settings. Those that are null come from the top level, or from the cache's own configuration. */
    public record CacheSettings(Duration ttl, Duration absentTtl, Duration stale, String filter, Local localCache,
            Integer maxLoads, Breaker breaker, boolean plain) {
        static final CacheSettings NONE = new CacheSettings(null, null, null, null, null, null, null, false);

        public CacheSettings {
            requireAtLeast(1, ttl, "ttl");
            requireAtLeast(0, absentTtl, "absent-ttl");
            requireAtLeast(0, stale, "stale");
            Assert.isTrue(maxLoads == null || maxLoads > 0, "max-loads must be at least 1");
        }
    }

    private static void requireAtLeast(long millis, Duration value, String name) {
        Assert.isTrue(value == null || value.toMillis() >= millis, () -> name + " must be at least " + millis + "ms");
    }
}
