package cachewarden.spring;

import io.github.resilience4j.circuitbreaker.CircuitBreaker;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Function;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.core.NestedExceptionUtils;
import org.springframework.data.redis.connection.ClusterSlotHashUtil;
import org.springframework.data.redis.connection.RedisClusterConnection;
import org.springframework.data.redis.connection.RedisConnection;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.jedis.JedisConnectionFactory;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;

/** One of the application's connection factories, behind a circuit breaker for each node. */
final class Redis {
    private static final Log LOG = LogFactory.getLog(Redis.class);
    private static final String LEASES = "cachewarden:leases";
    private static final long WARNING_PAUSE_MS = 60_000;

    private final RedisConnectionFactory factory;
    private final Driver driver;
    private final CachewardenProperties.Breaker settings;
    private final Map<String, CircuitBreaker> breakers = new ConcurrentHashMap<>();
    private final AtomicLong warnedAt = new AtomicLong();
    private volatile Boolean isCluster;

    Redis(RedisConnectionFactory factory, CachewardenProperties properties) {
        this.factory = factory;
        settings = properties.breaker();
        driver = factory instanceof LettuceConnectionFactory ? new LettuceDriver(factory, properties.redis().timeout())
                : factory instanceof JedisConnectionFactory ? new JedisDriver() : new Driver() { };
    }

    private CircuitBreaker breaker(String node) {
        return breakers.computeIfAbsent(node, name -> LoadGate.breaker(name, settings,
                failure -> !Thread.currentThread().isInterrupted()
                        && !driver.isRefusal(NestedExceptionUtils.getMostSpecificCause(failure))));
    }

    /** Null unless it is a hit. It leaves a failing node to the blocking read that follows, which has the breaker. */
    CompletableFuture<byte[]> readLater(byte[] key) {
        CircuitBreaker.State state = breaker(driver.nodesOf(() -> Stream.of(key)).get(0)).getState();
        return state == CircuitBreaker.State.OPEN || state == CircuitBreaker.State.HALF_OPEN
                ? CompletableFuture.completedFuture(null) : driver.readLater(key);
    }

    /** For writes, which must be tried whatever the breaker says, and whose failure the caller must see. */
    <T> T call(Function<RedisConnection, T> action) {
        try (RedisConnection connection = factory.getConnection()) {
            return action.apply(connection);
        }
    }

    void require(Script.Call call) {
        if (call(connection -> driver.runOne(connection, call)) instanceof RuntimeException refusal) {
            throw refusal;
        }
    }

    /** For the read path, which goes on without Redis: null if it failed. */
    <T> T attempt(Supplier<Stream<byte[]>> keys, Function<RedisConnection, T> action) {
        List<String> nodes = driver.nodesOf(keys);
        for (int i = 0; i < nodes.size(); i++) {
            if (!breaker(nodes.get(i)).tryAcquirePermission()) {
                nodes.subList(0, i).forEach(node -> breaker(node).releasePermission());
                return null;
            }
        }
        try {
            driver.awaitConnection();
            T result = call(action);
            nodes.forEach(node -> breaker(node).onSuccess(0, TimeUnit.NANOSECONDS));
            return result;
        } catch (RuntimeException e) {
            nodes.forEach(node -> breaker(node).onError(0, TimeUnit.NANOSECONDS, e));
            warn(e);
            return null;
        }
    }

    List<byte[]> tryRead(byte[][] keys) {
        return attempt(() -> Arrays.stream(keys), connection -> driver.read(connection, keys));
    }

    Object tryRun(Supplier<Script.Call> call) {
        return tryRun(List.of(call), Supplier::get).get(0);
    }

    /** Has a reply for each request. That of a failed call is null or an exception. */
    <T> List<Object> tryRun(List<T> requests, Function<T, Script.Call> script) {
        if (requests.isEmpty()) {
            return List.of();
        }
        List<Object> replies = attempt(() -> requests.stream().map(script).map(call -> call.words()[0]), connection -> {
            isCluster = connection instanceof RedisClusterConnection;
            return driver.run(connection, requests.stream().map(script).toList());
        });
        if (replies == null) {
            return Collections.nCopies(requests.size(), null);
        }
        replies.stream().filter(Throwable.class::isInstance).findAny().ifPresent(reply -> warn((Throwable) reply));
        return replies;
    }

    byte[] leaseTable(byte[] key) {
        return isCluster() ? ClusterTables.BY_SLOT[ClusterSlotHashUtil.calculateSlot(key)] : bytes(LEASES);
    }

    byte[][] leaseTables() {
        return isCluster() ? ClusterTables.BY_SLOT.clone() : new byte[][] {bytes(LEASES)};
    }

    private boolean isCluster() {
        if (isCluster == null) {
            isCluster = call(RedisClusterConnection.class::isInstance);
        }
        return isCluster;
    }

    private void warn(Throwable failure) {
        long now = System.currentTimeMillis();
        long last = warnedAt.get();
        if (now - last > WARNING_PAUSE_MS && warnedAt.compareAndSet(last, now)) {
            LOG.warn("Reads are going past Redis to their loaders: "
                    + NestedExceptionUtils.getMostSpecificCause(failure));
        }
    }

    static String newToken() {
        return UUID.randomUUID().toString().replace("-", "");
    }

    static byte[] bytes(Object word) {
        return word instanceof byte[] bytes ? bytes : word.toString().getBytes(StandardCharsets.UTF_8);
    }

    static String text(Object bytes) {
        return new String((byte[]) bytes, StandardCharsets.UTF_8);
    }

    /** Each slot's table is named after the smallest number that has that slot. */
    private static final class ClusterTables {
        static final byte[][] BY_SLOT = new byte[ClusterSlotHashUtil.SLOT_COUNT][];

        static {
            for (int number = 0, named = 0; named < BY_SLOT.length; number++) {
                int slot = ClusterSlotHashUtil.calculateSlot(bytes(number));
                if (BY_SLOT[slot] == null) {
                    BY_SLOT[slot] = bytes(LEASES + ":{" + number + "}");
                    named++;
                }
            }
        }
    }
}
