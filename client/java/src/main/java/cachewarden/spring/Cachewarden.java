package cachewarden.spring;

import java.time.Duration;
import java.util.List;
import java.util.Map;
import javax.sql.DataSource;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.cache.CacheManager;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.util.Assert;

/** The bean for what annotations can't say. It uses the primary cache manager and connection factory. */
public final class Cachewarden {
    private final Caches caches;
    private final Sender sender;
    private final ObjectProvider<CacheManager> manager;
    private final ObjectProvider<RedisConnectionFactory> factory;

    Cachewarden(Caches caches, Sender sender, ObjectProvider<CacheManager> manager,
            ObjectProvider<RedisConnectionFactory> factory) {
        this.caches = caches;
        this.sender = sender;
        this.manager = manager;
        this.factory = factory;
    }

    /** The cache that {@code @Cacheable(name)} uses. */
    public <K, V> TypedCache<K, V> cache(String name) {
        LeasedCache leased = LeasedCache.within(manager.getObject().getCache(name));
        if (leased != null) {
            return new TypedCache<>(leased, List.of());
        }
        throw new IllegalStateException("the cache manager has no Redis cache on leases named " + name);
    }

    /** Invalidates every entry that has one of the tags. Call it after the commit. */
    public void invalidateTags(String... tags) {
        for (String tag : tags) {
            Assert.hasLength(tag, "a tag cannot be empty");
            writes().delete(Redis.bytes(ReadPath.TAG_PREFIX + tag));
        }
    }

    /** Adds a new row's id to a Bloom filter. Call it before the commit. */
    public void addToFilter(String filter, Object id) {
        writes().redis().require(Script.BLOOM_ADD.with(ReadPath.FILTER_PREFIX + filter, "add", id));
    }

    /** Has the worker delete these whole Redis keys, twice. Call it after the commit. */
    public void sendDelete(String... keys) {
        sender.sendDelete(Map.of("keys", List.of(keys)));
    }

    /** Has the worker delete every key that starts with one of these, which its allowed_prefixes must permit. */
    public void sendDeletePrefixes(String... prefixes) {
        sender.sendDelete(Map.of("prefixes", List.of(prefixes)));
    }

    /** Sends the writes in order, and waits for their acknowledgement. After an exception, some may still arrive. */
    public void send(Write... writes) {
        sender.sendWrites(List.of(writes), writes().redis());
    }

    /**
     * Sends the writes, and returns when {@code database}, which has the worker's tables, can read them. Call it
     * outside any transaction. Throws {@link WriteRefusedException} or {@link OutcomeUnknownException}; after any other
     * exception, nothing was sent.
     */
    public void sendAndWait(DataSource database, Duration timeout, Write... writes) {
        sender.sendWritesAndWait(List.of(writes), writes().redis(), database, timeout);
    }

    private WritePath writes() {
        return caches.writesTo(factory.getObject());
    }
}
