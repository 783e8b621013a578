package cachewarden.spring;

import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;
import java.util.function.Supplier;
import org.springframework.cache.Cache;
import org.springframework.cache.support.SimpleValueWrapper;
import org.springframework.cache.transaction.TransactionAwareCacheDecorator;
import org.springframework.data.redis.cache.CacheStatisticsCollector;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.transaction.support.TransactionSynchronization;
import org.springframework.transaction.support.TransactionSynchronizationManager;

/** Stands in for one of the application's caches. It is a RedisCache, so that casts and Boot's metrics still work. */
final class LeasedCache extends RedisCache {
    private final StockCache stock;
    private final Policy policy;
    private final ReadPath path;
    private final WritePath writes;
    private final CacheStatisticsCollector statistics;
    /** In a copy made for one call, which no thread-local can follow: an asynchronous or a woven one. */
    private volatile Call owner;

    LeasedCache(StockCache stock, Policy policy, ReadPath path, WritePath writes) {
        super(stock.cache().getName(), stock.cache().getNativeCache(), stock.cache().getCacheConfiguration());
        this.stock = stock;
        this.policy = policy;
        this.path = path;
        this.writes = writes;
        statistics = path.statistics();
    }

    /** The leased cache that this one is or decorates, or null. */
    static LeasedCache within(Cache cache) {
        Cache target = cache instanceof TransactionAwareCacheDecorator decorator ? decorator.getTargetCache() : cache;
        return target instanceof LeasedCache leased ? leased : null;
    }

    static Cache ownedBy(Call call, Cache cache) {
        LeasedCache shared = within(cache);
        if (shared == null) {
            return cache;
        }
        LeasedCache copy = new LeasedCache(shared.stock, shared.policy, shared.path, shared.writes);
        copy.owner = call;
        return shared == cache ? copy : copy.transactionAware();
    }

    private Call call() {
        Call current = CachedCall.current();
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

    /** Outside an annotated call, nothing says whether a put will follow, so a miss takes no lease. */
    private ValueWrapper find(Read read, Call call) {
        try {
            if (call == null) {
                path.peek(read);
                read.source = read.isOpen() ? Read.Source.LOADER : read.source;
            } else {
                read.mayBeAbandoned = !call.hasEnd();
                path.begin(read);
            }
        } finally {
            if (call != null && read.needsLoad()) {
                call.add(new Call.Miss(path, writes, read));
            } else {
                path.finish(List.of(read));
            }
        }
        return read.needsLoad() ? null : new SimpleValueWrapper(read.value);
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
        Call call = call();
        if (call == null) {
            return stock.cache().retrieve(key);
        }
        Read read = newRead(key);
        Executor thread = ReadPath.onBehalfOfThisThread();
        return retrieveHit(key).thenCompose(found -> found != null ? CompletableFuture.completedFuture(found)
                : call.awaited.thenApplyAsync(unused -> find(read, call), thread));
    }

    /** Hits need no thread of their own, unless get.lua must judge their logical expiry. */
    private CompletableFuture<ValueWrapper> retrieveHit(Object key) {
        return policy.staleMs() > 0 ? CompletableFuture.completedFuture(null) : stock.cache().retrieve(key)
                .orTimeout(policy.shared().redis().timeout().toMillis(), TimeUnit.MILLISECONDS)
                .exceptionally(failure -> null);
    }

    @Override
    @SuppressWarnings("unchecked")
    public <T> CompletableFuture<T> retrieve(Object key, Supplier<CompletableFuture<T>> loader) {
        Read read = newRead(key);
        Executor thread = ReadPath.onBehalfOfThisThread();
        return retrieveHit(key).thenCompose(found -> {
            if (found != null) {
                return CompletableFuture.completedFuture((T) found.get());
            }
            return CompletableFuture.runAsync(
                    () -> fetch(List.of(read), List.of(), mine -> read.value = loader.get().join()), thread)
                    .thenApply(done -> (T) read.value);
        });
    }

    void beginPut(Object key, Call call) {
        Read read = newRead(key);
        path.beginPut(read);
        if (read.holdsLease()) {
            call.add(new Call.Miss(path, writes, read));
        }
    }

    @Override
    public void put(Object key, Object value) {
        Call call = call();
        if (call == null) {
            replace(key, value);
        } else {
            put(call, key, value, false);
        }
    }

    private void put(Call call, Object key, Object value, boolean waitsForCommit) {
        List<Read> taken = call.take(path, stock.key(key));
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
    private void store(Call call, Object key, Object value, List<Read> taken) {
        boolean isFilled = !taken.isEmpty() && path.fill(taken);
        if (!taken.isEmpty() && !call.writes()) {
            return;
        }
        if (isFilled) {
            call.filled.add(taken.get(0).id());
            writes.announce(taken.get(0).redisKey);
        } else if (!call.filled.contains(newRead(key).id())) {
            if (policy.isRecent(call.snapshotTime)) {
                replace(key, value);
            }
            // Asked again, because the write itself can be held up.
            if (!policy.isRecent(call.snapshotTime)) {
                evict(key);
            }
        }
    }

    private void replace(Object key, Object value) {
        Object stored = toStoreValue(value);
        if (policy.keeps(value)) {
            writes.replace(stock.key(key), stock.serialize(stored), lifetime(key, value));
            statistics.incPuts(getName());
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
        byte[] found = getNativeCache().putIfAbsent(getName(), stock.key(key), stock.serialize(toStoreValue(value)),
                lifetime(key, value));
        return found == null ? null : toValueWrapper(stock.deserialize(found));
    }

    @Override
    public void evict(Object key) {
        evictIfPresent(key);
    }

    @Override
    public boolean evictIfPresent(Object key) {
        statistics.incDeletes(getName());
        return writes.delete(stock.key(key));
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
                Call call = call();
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
