package cachewarden.spring;

import cachewarden.spring.Read.Source;
import com.github.benmanes.caffeine.cache.Caffeine;
import io.micrometer.core.instrument.Counter;
import io.micrometer.core.instrument.MeterRegistry;
import java.io.ByteArrayOutputStream;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.EnumMap;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executor;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Consumer;
import java.util.function.Predicate;
import org.springframework.cache.Cache.ValueWrapper;
import org.springframework.cache.support.NullValue;
import org.springframework.cache.support.SimpleValueWrapper;
import org.springframework.core.task.SimpleAsyncTaskExecutor;
import org.springframework.data.redis.cache.CacheStatisticsCollector;
import org.springframework.data.redis.core.types.Expiration;

/** One cache's side of the protocol in docs/scripts.md. Each step takes many reads, and is one round trip. */
final class ReadPath {
    static final String TAG_PREFIX = "cachewarden:tag:";
    static final String FILTER_PREFIX = "cachewarden:bloom:";
    static final Duration LONGEST_LEASE = Duration.ofMinutes(5);
    private static final long FIRST_POLL_NS = TimeUnit.MILLISECONDS.toNanos(2);
    private static final long LONGEST_POLL_NS = TimeUnit.MILLISECONDS.toNanos(100);
    private static final Executor NEW_THREADS = new SimpleAsyncTaskExecutor("cachewarden-load-");
    /** A thread must not wait for its own lease, as when one cached method calls another with the same key. */
    private static final ThreadLocal<Set<ByteBuffer>> HELD = ThreadLocal.withInitial(ConcurrentHashMap::newKeySet);

    final LoadGate gate;
    final CacheStatisticsCollector statistics;
    final Counter refusedFills;

    private final String name;
    private final StockCache stock;
    private final Policy policy;
    private final Redis redis;
    private final LocalCache local;
    private final Map<Source, Counter> reads = new EnumMap<>(Source.class);
    /** How many loads of a key in a row gave nothing to cache. Waiting for such loads would only queue its readers. */
    private final Map<ByteBuffer, Integer> uncached;
    /** The lease in ms of each key whose last load was slow. With the usual one, it might never be cached. */
    private final Map<ByteBuffer, Long> longLeases = Caffeine.newBuilder().maximumSize(1000)
            .<ByteBuffer, Long>build().asMap();

    ReadPath(StockCache stock, Policy policy, Redis redis, LocalCache local, LoadGate gate, MeterRegistry meters) {
        this.stock = stock;
        this.policy = policy;
        this.redis = redis;
        this.local = local;
        this.gate = gate;
        name = stock.cache().getName();
        statistics = stock.statistics();
        for (Source source : Source.values()) {
            reads.put(source, meters.counter("cachewarden.reads", "cache", name, "source",
                    source.name().toLowerCase(Locale.ROOT)));
        }
        refusedFills = meters.counter("cachewarden.fills.refused", "cache", name);
        uncached = Caffeine.newBuilder().maximumSize(1000).expireAfterWrite(policy.shared().lease())
                .<ByteBuffer, Integer>build().asMap();
    }

    /** Runs each task on a new thread that waits for none of this thread's leases, nor for a second turn to load. */
    static Executor onBehalfOfThisThread() {
        Set<ByteBuffer> held = Set.copyOf(HELD.get());
        CompletableFuture<Void> turn = LoadGate.TURN.get();
        return task -> NEW_THREADS.execute(() -> {
            HELD.get().addAll(held);
            LoadGate.TURN.set(turn);
            task.run();
        });
    }

    /** Answers the read, or leaves it for the caller to load. Either way, {@link #finish} must follow. */
    void begin(Read read) {
        if (!findLocally(read)) {
            List<Read> all = List.of(read);
            findRemotely(all);
            awaitTurns(all, mine -> { });
        }
    }

    /** Takes the key's lease if it is free, whatever the key holds. */
    void beginPut(Read read) {
        read.isPut = true;
        askForLeases(List.of(read), false);
    }

    /** Answers all the reads. The loader sets the value of each read that it is given. */
    void fetch(List<Read> all, Collection<String> tags, Consumer<List<Read>> loader) {
        try {
            if (!tags.isEmpty()) {
                addTags(all, tags);
            }
            List<Read> open = where(all, read -> !read.isOpen() || !findLocally(read));
            findRemotely(open);
            awaitTurns(open, mine -> load(mine, loader));
        } catch (RuntimeException | Error e) {
            fail(where(all, Read::isOpen), e);
            throw e;
        } finally {
            finish(all);
        }
    }

    private void load(List<Read> mine, Consumer<List<Read>> loader) {
        try {
            run(mine, () -> {
                loader.accept(mine);
                return null;
            });
        } catch (RuntimeException | Error e) {
            if (standIn(mine, e)) {
                return;
            }
            fail(mine, e);
            throw e;
        }
        fill(mine);
    }

    <T, E extends Throwable> T run(List<Read> mine, LoadGate.Loader<T, E> loader) throws E {
        return gate.run(mine.stream().anyMatch(read -> read.old == null), loader);
    }

    /** Answers with the old values, if there is one for each read and the failure is an outage. */
    boolean standIn(List<Read> mine, Throwable failure) {
        if (!LoadGate.isOutage(failure) || mine.stream().anyMatch(read -> read.old == null)) {
            return false;
        }
        release(mine);
        mine.forEach(read -> answer(read, Source.STALE, read.old));
        return true;
    }

    void fail(List<Read> mine, Throwable failure) {
        if (LoadGate.isOutage(failure)) {
            release(mine);
        }
        mine.forEach(read -> read.source = Source.FAILED);
    }

    /** Stores the values of the reads that hold a lease. True if Redis took them all. */
    boolean fill(List<Read> loaded) {
        List<Read> held = where(loaded, Read::holdsLease);
        // Before the leases change hands, so that a serializer's failure leaves them for finish to release.
        Map<Read, byte[]> values = new HashMap<>();
        for (Read read : held) {
            values.put(read, policy.keeps(read.value) ? stock.serialize(stored(read.value)) : null);
        }
        List<Object> replies = redis.tryRun(held, read -> fillCall(read, values.get(read)));
        int filled = 0;
        for (int i = 0; i < held.size(); i++) {
            Read read = held.get(i);
            if (!(replies.get(i) instanceof Long reply)) {
                read.source = Source.BYPASS;
                continue;
            }
            dropLease(read);
            fitLease(read);
            if (values.get(read) == null) {
                uncached.merge(read.id(), 1, Integer::sum);
            } else if (reply == 1) {
                filled++;
                uncached.remove(read.id());
                statistics.incPuts(name);
                keepLocally(read, values.get(read).length);
            } else if (!read.isPut) {
                refusedFills.increment();
            }
        }
        release(held);
        return filled == loaded.size();
    }

    private void fitLease(Read read) {
        long fittingMs = Math.min(2 * TimeUnit.NANOSECONDS.toMillis(System.nanoTime() - read.leasedAt),
                LONGEST_LEASE.toMillis());
        longLeases.compute(read.id(), (id, old) -> fittingMs > policy.shared().lease().toMillis() ? fittingMs : null);
    }

    private Script.Call fillCall(Read read, byte[] value) {
        byte[] table = redis.leaseTable(read.redisKey);
        if (value == null) {
            return Script.FILL.with(read.redisKey, table, read.token, "", 1, "absent");
        }
        Duration ttl = ttl(read);
        if (ttl.isZero() || policy.staleMs() == 0) {
            return Script.FILL.with(read.redisKey, table, read.token, value, ttl.isZero() ? "forever" : ttl.toMillis());
        }
        return Script.FILL.with(read.redisKey, table, read.token, value, ttl.toMillis(), "stale", policy.staleMs());
    }

    /** Gives up the leases that no fill has used, and counts the reads. */
    void finish(List<Read> all) {
        boolean holdsAny = false;
        for (Read read : all) {
            holdsAny |= read.holdsLease();
            if (read.isPut) {
                continue;
            }
            Source source = read.isOpen() ? Source.FAILED : read.source;
            reads.get(source).increment();
            statistics.incGets(name);
            if (source == Source.FAILED || read.needsLoad()) {
                statistics.incMisses(name);
            } else {
                statistics.incHits(name);
            }
            if (read.holdsLease()) {
                uncached.merge(read.id(), 1, Integer::sum);
            }
        }
        if (holdsAny) {
            release(all);
        }
    }

    /** As {@link #begin}, for a caller whose end won't show. It keeps no one waiting, and returns a miss's watch. */
    String beginWatch(Read read) {
        List<Read> all = List.of(read);
        if (!findLocally(read)) {
            readPlain(all);
            askFilter(where(all, Read::isOpen));
        }
        if (policy.staleMs() > 0 && read.source == Source.REDIS) {
            askForLeases(all, false);
            if (read.holdsLease() && read.old != null) {
                dropLease(read); // it is left to lapse, since the others get the old value meanwhile
            }
            release(all);
        }
        if (!read.isOpen() && read.source != Source.LOADER) {
            return "";
        }
        Object watch = redis.tryRun(() ->
                Script.WATCH_BEGIN.with(read.redisKey, redis.leaseTable(read.redisKey), "begin", Redis.newToken()));
        read.source = watch instanceof byte[] ? Source.LOADER : Source.BYPASS;
        return watch instanceof byte[] ? Redis.text(watch) : "";
    }

    /** A hit that needs no thread of its own, or else null. */
    CompletableFuture<ValueWrapper> retrieveHit(Read read) {
        boolean isPlain = policy.staleMs() == 0 && !policy.configuration().isTimeToIdleEnabled();
        CompletableFuture<byte[]> reply = findLocally(read) || !isPlain ? CompletableFuture.completedFuture(null)
                : redis.readLater(read.redisKey);
        return reply.thenApply(bytes -> {
            if (bytes != null) {
                answer(read, Source.REDIS, bytes);
            } else if (read.isOpen()) {
                return null;
            }
            finish(List.of(read));
            return new SimpleValueWrapper(read.value);
        });
    }

    private boolean findLocally(Read read) {
        LocalCache.Item item = local == null ? null : local.find(read.redisKey);
        if (item == null || item.value == null) {
            read.placeholder = item;
            return false;
        }
        read.value = item.value == NullValue.INSTANCE ? null : item.value;
        read.source = Source.LOCAL;
        return true;
    }

    private void findRemotely(List<Read> all) {
        // Only get.lua can judge logical expiry.
        if (policy.staleMs() == 0) {
            readPlain(where(all, Read::isOpen));
            // Before the lease, so that a flood of made-up ids writes nothing to Redis.
            askFilter(where(all, Read::isOpen));
        }
    }

    private void readPlain(List<Read> open) {
        if (open.isEmpty()) {
            return;
        }
        byte[][] keys = open.stream().map(read -> read.redisKey).toArray(byte[][]::new);
        List<byte[]> values = policy.configuration().isTimeToIdleEnabled() ? readAndProlong(open, keys)
                : redis.tryRead(keys);
        for (int i = 0; i < open.size(); i++) {
            if (values == null) {
                open.get(i).source = Source.BYPASS;
            } else if (values.get(i) != null) {
                answer(open.get(i), Source.REDIS, values.get(i));
            }
        }
    }

    private List<byte[]> readAndProlong(List<Read> open, byte[][] keys) {
        return redis.attempt(() -> Arrays.stream(keys), connection -> open.stream().map(read -> {
            Duration idle = policy.fullTtl(read.key, null);
            return idle.isZero() ? connection.stringCommands().get(read.redisKey)
                    : connection.stringCommands().getEx(read.redisKey, Expiration.from(idle));
        }).toList());
    }

    private void askFilter(List<Read> missed) {
        if (policy.own().filter() == null) {
            return;
        }
        List<Object> replies = redis.tryRun(missed,
                read -> Script.BLOOM.with(FILTER_PREFIX + policy.own().filter(), "check", stock.id(read.key)));
        for (int i = 0; i < missed.size(); i++) {
            if (List.of(0L).equals(replies.get(i))) {
                missed.get(i).source = Source.FILTER;
            }
        }
        release(where(missed, read -> read.source == Source.FILTER));
    }

    /**
     * Waiters ask Redis and share no result in memory: a load that began before an invalidation must not answer a
     * reader that came after it. They outlast one lease, so that one of them replaces a dead holder.
     */
    private void awaitTurns(List<Read> all, Consumer<List<Read>> loader) {
        List<Read> pending = where(all, read -> read.isOpen() || read.needsLoad());
        long patience = policy.shared().lease().toNanos() + 2 * LONGEST_POLL_NS;
        for (long pause = FIRST_POLL_NS; !pending.isEmpty(); pause = Math.min(2 * pause, LONGEST_POLL_NS)) {
            long askedAt = System.nanoTime();
            askForLeases(where(pending, Read::isOpen), patience > 0 && !Thread.currentThread().isInterrupted());
            patience -= System.nanoTime() - askedAt;
            List<Read> mine = where(pending, Read::needsLoad);
            pending = where(pending, Read::isOpen);
            if (!mine.isEmpty()) {
                loader.accept(mine);
            } else if (!pending.isEmpty()) {
                long pausedAt = System.nanoTime();
                LockSupport.parkNanos(ThreadLocalRandom.current().nextLong(pause / 2, pause));
                patience -= System.nanoTime() - pausedAt;
            }
        }
    }

    private void askForLeases(List<Read> open, boolean mayWait) {
        List<Object> replies = redis.tryRun(open, this::getCall);
        // First note every lease, so that all are released even if a value can't be deserialized.
        for (int i = 0; i < open.size(); i++) {
            if (replies.get(i) instanceof List<?> reply && Redis.text(reply.get(0)).equals("load")) {
                open.get(i).leasedAt = System.nanoTime();
                open.get(i).heldAmong = HELD.get();
                open.get(i).heldAmong.add(open.get(i).id());
            }
        }
        for (int i = 0; i < open.size(); i++) {
            if (replies.get(i) instanceof List<?> reply) {
                take(open.get(i), Redis.text(reply.get(0)), reply.size() > 1 ? (byte[]) reply.get(1) : null, mayWait);
            } else {
                open.get(i).source = Source.BYPASS;
            }
        }
        if (policy.staleMs() > 0) {
            askFilter(where(open, read -> read.holdsLease() && read.old == null && !read.isPut));
        }
        // Such a transaction's snapshot can be older than deletes that came before the lease.
        if (!policy.isRecent(TransactionAge.snapshotTime())) {
            release(open);
        }
    }

    private Script.Call getCall(Read read) {
        if (read.token == null) {
            read.token = Redis.newToken();
        }
        byte[] table = redis.leaseTable(read.redisKey);
        long leaseMs = longLeases.getOrDefault(read.id(), policy.shared().lease().toMillis());
        if (read.isPut) {
            return Script.GET.with(read.redisKey, table, read.token, leaseMs, "refresh");
        }
        return policy.staleMs() == 0 ? Script.GET.with(read.redisKey, table, read.token, leaseMs)
                : Script.GET.with(read.redisKey, table, read.token, leaseMs, "stale", policy.staleMs());
    }

    private void take(Read read, String state, byte[] value, boolean mayWait) {
        switch (state) {
            case "hit" -> answer(read, Source.REDIS, value);
            case "stale" -> answer(read, Source.STALE, value);
            case "null" -> read.source = Source.REDIS;
            case "load" -> {
                read.source = Source.LOADER;
                read.old = value;
            }
            default -> {
                if (!mayWait || HELD.get().contains(read.id()) || uncached.getOrDefault(read.id(), 0) > 1) {
                    read.source = Source.LOADER;
                }
            }
        }
    }

    private void answer(Read read, Source source, byte[] bytes) {
        Object stored = stock.deserialize(bytes);
        read.value = stored instanceof NullValue ? null : stored;
        read.source = source;
        if (source == Source.REDIS) {
            keepLocally(read, bytes.length);
        }
    }

    private void keepLocally(Read read, int size) {
        if (read.placeholder != null) {
            local.keep(read.redisKey, read.placeholder, stored(read.value), size, ttl(read));
        }
    }

    private Duration ttl(Read read) {
        Duration ttl = policy.ttl(read.key, read.value);
        // Nothing deletes a tagged entry, so it must expire.
        return read.isTagged ? Policy.shorter(ttl, policy.shared().tagTtl()) : ttl;
    }

    private void release(List<Read> all) {
        List<Read> held = where(all, Read::holdsLease);
        held.forEach(ReadPath::dropLease);
        redis.tryRun(held, read -> Script.RELEASE.with(read.redisKey, redis.leaseTable(read.redisKey), read.token));
    }

    private static void dropLease(Read read) {
        read.heldAmong.remove(read.id());
        read.heldAmong = null;
    }

    private void addTags(List<Read> all, Collection<String> tags) {
        var suffix = new ByteArrayOutputStream();
        for (String tag : tags) {
            byte[] token = tagToken(Redis.bytes(TAG_PREFIX + tag));
            if (token == null) {
                all.forEach(read -> read.source = Source.BYPASS);
                return;
            }
            suffix.write('@');
            suffix.writeBytes(token);
        }
        for (Read read : all) {
            read.redisKey = ByteBuffer.allocate(read.redisKey.length + suffix.size())
                    .put(read.redisKey).put(suffix.toByteArray()).array();
            read.isTagged = true;
        }
    }

    private byte[] tagToken(byte[] key) {
        LocalCache.Item item = local == null ? null : local.find(key);
        if (item != null && item.value != null) {
            return (byte[]) item.value;
        }
        Duration ttl = policy.shared().tagTtl();
        Object reply = redis.tryRun(() -> Script.TAG.with(key, Redis.newToken(), ttl.toMillis()));
        if (!(reply instanceof byte[] token)) {
            return null;
        }
        if (item != null) {
            local.keep(key, item, token, token.length, ttl);
        }
        return token;
    }

    private static Object stored(Object value) {
        return value == null ? NullValue.INSTANCE : value;
    }

    private static List<Read> where(List<Read> all, Predicate<Read> test) {
        List<Read> chosen = new ArrayList<>(all.size());
        for (Read read : all) {
            if (test.test(read)) {
                chosen.add(read);
            }
        }
        return chosen;
    }
}
