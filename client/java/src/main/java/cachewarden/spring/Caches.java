package cachewarden.spring;

import cachewarden.spring.CachewardenProperties.CacheSettings;
import io.github.resilience4j.circuitbreaker.CircuitBreaker;
import io.micrometer.core.instrument.Gauge;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.composite.CompositeMeterRegistry;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.Semaphore;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.cache.Cache;
import org.springframework.cache.transaction.TransactionAwareCacheDecorator;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.scheduling.concurrent.CustomizableThreadFactory;

/** Builds the leased cache for each of the application's, and owns what they share. */
final class Caches implements AutoCloseable {
    private static final Log LOG = LogFactory.getLog(Caches.class);
    private static final int MOST_QUEUED_WRITES = 100_000;

    private final CachewardenProperties properties;
    private final Sender sender;
    private final Semaphore sharedTurns;
    /** Boot's registry asks for the caches while it is being built, so it is added later. */
    private final CompositeMeterRegistry meters = new CompositeMeterRegistry();
    private final Map<Cache, Cache> leased = new ConcurrentHashMap<>();
    private final Map<RedisConnectionFactory, WritePath> servers = new ConcurrentHashMap<>();
    private final ScheduledExecutorService poller = Executors.newSingleThreadScheduledExecutor(threads("broadcast"));
    private final ExecutorService asyncWrites = new ThreadPoolExecutor(1, 1, 0, TimeUnit.SECONDS,
            new LinkedBlockingQueue<>(MOST_QUEUED_WRITES), threads("writes"));

    Caches(CachewardenProperties properties, Sender sender) {
        this.properties = properties;
        this.sender = sender;
        sharedTurns = new Semaphore(properties.maxLoads(), true);
    }

    void reportTo(MeterRegistry registry) {
        meters.add(registry);
    }

    Cache onLeases(Cache cache) {
        Cache known = leased.get(cache);
        return known != null ? known : leased.computeIfAbsent(cache, this::wrap);
    }

    WritePath writesTo(RedisConnectionFactory factory) {
        return servers.computeIfAbsent(factory, unused -> {
            Redis redis = new Redis(factory, properties);
            return new WritePath(redis, new Broadcast(redis), sender, asyncWrites);
        });
    }

    private Cache wrap(Cache cache) {
        Cache target = cache instanceof TransactionAwareCacheDecorator decorator ? decorator.getTargetCache() : cache;
        CacheSettings own = properties.caches().getOrDefault(cache.getName(), CacheSettings.NONE);
        if (target instanceof LeasedCache || own.plain()) {
            return cache;
        }
        StockCache stock = target instanceof RedisCache redisCache ? new StockCache(redisCache) : null;
        String obstacle = stock == null ? "it is a " + target.getClass().getName() : stock.obstacle();
        if (obstacle != null) {
            LOG.warn("The cache " + cache.getName() + " stays without leases, because " + obstacle);
            return cache;
        }
        LeasedCache result = build(stock, cache.getName(), own);
        return target == cache ? result : result.transactionAware();
    }

    private LeasedCache build(StockCache stock, String name, CacheSettings own) {
        Policy policy = new Policy(stock.cache().getCacheConfiguration(), own, properties);
        WritePath writes = writesTo(stock.connectionFactory());

        CircuitBreaker breaker = LoadGate.breaker(name, Objects.requireNonNullElse(own.breaker(), properties.breaker()),
                LoadGate::isOutage);
        Gauge.builder("cachewarden.breaker.open", () -> breaker.getState() == CircuitBreaker.State.OPEN ? 1 : 0)
                .tag("cache", name).register(meters);
        LoadGate gate = new LoadGate(own.maxLoads() == null ? sharedTurns : new Semaphore(own.maxLoads(), true),
                properties.loadWait(), breaker, meters.timer("cachewarden.loads", "cache", name));

        var localSettings = own.localCache() != null ? own.localCache() : properties.localCache();
        LocalCache local = localSettings == null ? null : writes.broadcast().newCache(localSettings, poller);
        if (local != null) {
            Gauge.builder("cachewarden.local.serving", () -> local.isServing() ? 1 : 0)
                    .tag("cache", name).register(meters);
        }
        ReadPath path = new ReadPath(stock, policy, writes.redis(), local, gate, meters);
        return new LeasedCache(stock, policy, path, writes, new OpenMisses());
    }

    private static CustomizableThreadFactory threads(String name) {
        var factory = new CustomizableThreadFactory("cachewarden-" + name + "-");
        factory.setDaemon(true);
        return factory;
    }

    @Override
    public void close() {
        poller.shutdown();
        asyncWrites.shutdown();
    }
}
