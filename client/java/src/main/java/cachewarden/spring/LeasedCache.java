package cachewarden.spring;

import cachewarden.spring.OpenMisses.Miss;
import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.function.Consumer;
import java.util.function.Supplier;
import org.springframework.cache.Cache;
import org.springframework.cache.support.SimpleValueWrapper;
import org.springframework.cache.transaction.TransactionAwareCacheDecorator;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.transaction.support.TransactionSynchronization;
import org.springframework.transaction.support.TransactionSynchronizationManager;

/** Stands in for one of the application's caches. It is a RedisCache, so that casts and Boot's metrics still work. */
final class LeasedCache extends RedisCache {
    private final StockCache stock;
    private final Policy policy;
    private final ReadPath path;
    private final WritePath writes;
    private final OpenMisses misses;
    /** In a copy made for one asynchronous call, which no thread-local can follow. */
    private volatile CachedCall owner;
    /** In a copy made for one annotation in AspectJ mode: when its call or transaction began, and its miss. */
    private Long wovenAt;
    private volatile Miss wovenMiss;

    LeasedCache(StockCache stock, Policy policy, ReadPath path, WritePath writes, OpenMisses misses) {
        super(stock.cache().getName(), stock.cache().getNativeCache(), stock.cache().getCacheConfiguration());
        this.stock = stock;
        this.policy = policy;
        this.path = path;
        this.writes = writes;
        this.misses = misses;
    }

    /** The leased cache that this one is or decorates, or null. */
    static LeasedCache within(Cache cache) {
        Cache target = cache instanceof TransactionAwareCacheDecorator decorator ? decorator.getTargetCache() : cache;
        return target instanceof LeasedCache leased ? leased : null;
    }

    /** A copy for one call, which is null in AspectJ mode. */
    static Cache copyFor(CachedCall call, Cache cache) {
        LeasedCache shared = within(cache);
        if (shared == null) {
            return cache;
        }
        LeasedCache copy = new LeasedCache(shared.stock, shared.policy, shared.path, shared.writes, shared.misses);
        copy.owner = call;
        copy.wovenAt = call == null ? TransactionAge.snapshotTime() : null;
        return shared == cache ? copy : copy.transactionAware();
    }

    private CachedCall call() {
        CachedCall current = CachedCall.current();
        if (current != null && owner != null && owner != current) {
            owner = null; // the application has kept this copy for other calls
        }
        return current != null ? current : owner;
    }

    Read newRead(Object key) {
        return new Read(key, stock.key(key));
    }

    void fetch(List<Read> reads, Collection<String> tags, Consumer<List<Read>> loader) {
        path.fetch(reads, tags, loader);
    }

    @Override
    public ValueWrapper get(Object key) {
        return find(newRead(key), call());
    }

    private ValueWrapper find(Read read, CachedCall call) {
        try {
            if (call == null) {
                watch(read);
            } else {
                path.begin(read);
            }
        } finally {
            if (call != null && read.needsLoad()) {
                call.add(new CachedCall.Miss(path, writes, read));
            } else {
                path.finish(List.of(read));
            }
        }
        return read.needsLoad() ? null : new SimpleValueWrapper(read.value);
    }

    /** Outside a proxy's call, nothing says whether a put will follow, so a miss takes a watch and no lease. */
    private void watch(Read read) {
        String watch = path.beginWatch(read);
        if (!read.needsLoad()) {
            endMiss(read);
            return;
        }
        CompletableFuture<Void> turn = null;
        try {
            turn = read.source == Read.Source.BYPASS ? path.gate.hold(policy.shared().lease()) : null;
        } finally { // the caller may load even after a refusal
            if (wovenAt != null) {
                wovenMiss = new Miss(policy.isRecent(TransactionAge.snapshotTime()) ? watch : "", turn);
            } else {
                misses.add(read.id(), new Miss(watch, turn));
            }
        }
    }

    @Override
    protected Object lookup(Object key) {
        ValueWrapper found = get(key);
        return found == null ? null : preProcessCacheValue(found.get());
    }

    @Override
    @SuppressWarnings("unchecked")
    public <T> T get(Object key, Callable<T> loader) {
        Read read = newRead(key);
        try {
            fetch(List.of(read), List.of(), mine -> read.value = loadCacheValue(key, loader));
        } catch (LoadRejectedException e) {
            // After any other exception, a lenient CacheErrorHandler would have Spring run the loader past the cap.
            throw new ValueRetrievalException(key, loader, e);
        }
        return (T) read.value;
    }

    @Override
    public CompletableFuture<ValueWrapper> retrieve(Object key) {
        // Only in a call's own copy will the put, which comes on another thread, find that call again.
        CachedCall call = call() == owner ? owner : null;
        Read read = newRead(key);
        Executor thread = ReadPath.onBehalfOfThisThread();
        CompletableFuture<Void> awaited = call == null ? CompletableFuture.completedFuture(null) : call.awaited;
        return path.retrieveHit(read).thenCompose(hit -> hit != null ? CompletableFuture.completedFuture(hit)
                : awaited.thenApplyAsync(unused -> {
                    ValueWrapper found = find(read, call);
                    if (call != null && read.source == Read.Source.BYPASS) {
                        call.takeTurn(path.gate);
                    }
                    return found;
                }, thread));
    }

    @Override
    @SuppressWarnings("unchecked")
    public <T> CompletableFuture<T> retrieve(Object key, Supplier<CompletableFuture<T>> loader) {
        Read read = newRead(key);
        Executor thread = ReadPath.onBehalfOfThisThread();
        return path.retrieveHit(read).thenCompose(found -> {
            if (found != null) {
                return CompletableFuture.completedFuture((T) found.get());
            }
            return CompletableFuture.runAsync(
                    () -> fetch(List.of(read), List.of(), mine -> read.value = loader.get().join()), thread)
                    .thenApply(done -> (T) read.value);
        });
    }

    void beginPut(Object key, CachedCall call) {
        Read read = newRead(key);
        path.beginPut(read);
        if (read.holdsLease()) {
            call.add(new CachedCall.Miss(path, writes, read));
        }
    }

    @Override
    public void put(Object key, Object value) {
        CachedCall call = call();
        if (call != null) {
            put(call, key, value, false);
            return;
        }
        Read read = newRead(key);
        Miss miss = endMiss(read);
        if (wovenAt == null) {
            if (writeWatched("set", read, miss, value) == null) {
                replace(key, value);
            }
        } else if (miss != null) {
            writes.offEventLoop(() -> writeWatched("set", read, miss, value));
        } else {
            replaceIfRecent(key, value, wovenAt);
        }
    }

    /** Returns the caller's own miss of the key, or null. */
    private Miss endMiss(Read read) {
        Miss miss = wovenAt != null ? wovenMiss : misses.take(read.id());
        if (miss != null && miss.turn() != null) {
            miss.turn().complete(null);
        }
        return miss;
    }

    /** Whether the value was stored, or null if no watch could decide. */
    private Boolean writeWatched(String action, Read read, Miss miss, Object value) {
        if (miss == null || miss.watch().isEmpty() || !policy.keeps(value)) {
            return null;
        }
        Boolean isStored = writes.writeWatched(action, read.redisKey, miss.watch(), serialize(value),
                lifetime(read.key, value));
        if (Boolean.TRUE.equals(isStored)) {
            path.statistics.incPuts(getName());
        } else if (isStored != null) {
            path.refusedFills.increment();
        }
        return isStored;
    }

    private byte[] serialize(Object value) {
        return stock.serialize(toStoreValue(value));
    }

    private void put(CachedCall call, Object key, Object value, boolean waitsForCommit) {
        Read own = newRead(key);
        endMiss(own);
        List<Read> taken = call.take(path, own.redisKey);
        taken.forEach(read -> read.value = value);
        Runnable store = () -> store(call, key, value, taken);
        if (!waitsForCommit) {
            writes.offEventLoop(() -> {
                try {
                    store.run();
                } finally {
                    path.finish(taken);
                }
            });
            return;
        }
        TransactionSynchronizationManager.registerSynchronization(new TransactionSynchronization() {
            @Override
            public void afterCommit() {
                store.run();
            }

            @Override
            public void afterCompletion(int status) {
                path.finish(taken);
            }
        });
    }

    /**
     * A write's own change can revoke its lease, and a key made from the result has none. Such a value is stored only
     * while the second delete of any rival change is still to come.
     */
    private void store(CachedCall call, Object key, Object value, List<Read> taken) {
        boolean isFilled = !taken.isEmpty() && path.fill(taken);
        if (!taken.isEmpty() && !call.writes()) {
            return;
        }
        if (isFilled) {
            call.filled.add(taken.get(0).id());
            writes.announce(taken.get(0).redisKey);
        } else if (!call.filled.contains(newRead(key).id())) {
            replaceIfRecent(key, value, call.snapshotTime);
        }
    }

    private void replaceIfRecent(Object key, Object value, long snapshotTime) {
        writes.offEventLoop(() -> {
            if (policy.isRecent(snapshotTime)) {
                replace(key, value);
            }
            // Asked again, because the write itself can be held up.
            if (!policy.isRecent(snapshotTime)) {
                evict(key);
            }
        });
    }

    private void replace(Object key, Object value) {
        byte[] bytes = serialize(value);
        if (policy.keeps(value)) {
            writes.replace(stock.key(key), bytes, lifetime(key, value));
            path.statistics.incPuts(getName());
        } else {
            evict(key);
        }
    }

    private Duration lifetime(Object key, Object value) {
        Duration ttl = policy.ttl(key, value);
        return ttl.isZero() ? ttl : ttl.plusMillis(policy.staleMs());
    }

    /** A value that appears makes Redis refuse the fill of any lease, and no local cache has a missing key. */
    @Override
    public ValueWrapper putIfAbsent(Object key, Object value) {
        if (!policy.keeps(value)) {
            return stock.cache().get(key);
        }
        Read read = newRead(key);
        Boolean isStored = writeWatched("add", read, endMiss(read), value);
        if (isStored != null) {
            return isStored ? null : stock.cache().get(key);
        }
        byte[] found = getNativeCache().putIfAbsent(getName(), read.redisKey, serialize(value), lifetime(key, value));
        return found == null ? null : toValueWrapper(stock.deserialize(found));
    }

    @Override
    public void evict(Object key) {
        evictIfPresent(key);
    }

    @Override
    public boolean evictIfPresent(Object key) {
        Read read = newRead(key);
        endMiss(read);
        path.statistics.incDeletes(getName());
        return writes.delete(read.redisKey);
    }

    @Override
    public void clear() {
        clear("*");
    }

    @Override
    public void clear(String pattern) {
        writes.clear(() -> stock.deleteMatching(pattern));
    }

    @Override
    public boolean invalidate() {
        clear();
        return false;
    }

    /** Spring's decorator would put after the commit, when the call that holds the lease is over. */
    Cache transactionAware() {
        return new TransactionAwareCacheDecorator(this) {
            @Override
            public void put(Object key, Object value) {
                CachedCall call = call();
                if (call == null) {
                    super.put(key, value);
                    return;
                }
                // A read-only transaction has no uncommitted rows, so its readers need not wait for its end.
                LeasedCache.this.put(call, key, value, TransactionSynchronizationManager.isSynchronizationActive()
                        && !TransactionSynchronizationManager.isCurrentTransactionReadOnly());
            }
        };
    }
}
