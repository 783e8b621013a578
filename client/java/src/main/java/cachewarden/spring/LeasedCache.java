package cachewarden.spring;

import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import java.util.function.Supplier;
import org.springframework.cache.Cache;
import org.springframework.cache.support.SimpleValueWrapper;
import org.springframework.cache.transaction.TransactionAwareCacheDecorator;
import org.springframework.core.task.SimpleAsyncTaskExecutor;
import org.springframework.data.redis.cache.CacheStatisticsCollector;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.transaction.support.TransactionSynchronization;
import org.springframework.transaction.support.TransactionSynchronizationManager;

/** Stands in for one of the application's caches. It is a RedisCache, so that casts and Boot's metrics still work. */
final class LeasedCache extends RedisCache {
    private static final SimpleAsyncTaskExecutor ASYNC_MISSES = new SimpleAsyncTaskExecutor("cachewarden-load-");

    private final StockCache stock;
    private final Policy policy;
    private final ReadPath path;
    private final WritePath writes;
    private final CacheStatisticsCollector statistics;

    LeasedCache(StockCache stock, Policy policy, ReadPath path, WritePath writes) {
        super(stock.cache().getName(), stock.cache().getNativeCache(), stock.cache().getCacheConfiguration());
        this.stock = stock;
        this.policy = policy;
        this.path = path;
        this.writes = writes;
        statistics = stock.statistics();
    }

    Read newRead(Object key) {
        return new Read(key, stock.key(key));
    }

    void fetch(List<Read> reads, Collection<String> tags, Consumer<List<Read>> loader) {
        path.fetch(reads, tags, loader);
    }

    /** Outside an annotated call, nothing says whether a put will follow, so a miss takes no lease. */
    @Override
    public ValueWrapper get(Object key) {
        CachedCall call = CachedCall.current();
        Read read = newRead(key);
        try {
            if (call == null) {
                path.peek(read);
                read.source = read.isOpen() ? Read.Source.LOADER : read.source;
            } else {
                path.begin(read);
            }
        } finally {
            if (call != null && read.needsLoad()) {
                call.add(path, read);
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
        return stock.cache().retrieve(key);
    }

    @Override
    @SuppressWarnings("unchecked")
    public <T> CompletableFuture<T> retrieve(Object key, Supplier<CompletableFuture<T>> loader) {
        return retrieve(key).exceptionally(failure -> null).thenCompose(found -> {
            if (found != null) {
                return CompletableFuture.completedFuture((T) found.get());
            }
            Read read = newRead(key);
            return CompletableFuture.runAsync(
                    () -> fetch(List.of(read), List.of(), mine -> read.value = loader.get().join()), ASYNC_MISSES)
                    .thenApply(done -> (T) read.value);
        });
    }

    @Override
    public void put(Object key, Object value) {
        if (!fillMiss(key, value, false)) {
            replace(key, value);
        }
    }

    /** False if the put is not the one that follows a miss of the current call. */
    private boolean fillMiss(Object key, Object value, boolean waitsForCommit) {
        CachedCall call = CachedCall.current();
        Read read = call == null ? null : call.take(path, stock.key(key));
        if (read == null) {
            return false;
        }
        List<Read> reads = List.of(read);
        boolean mayBeWrite = call.writes();
        read.value = value;
        Runnable fill = () -> {
            if (!path.fill(reads) && mayBeWrite && read.source != Read.Source.BYPASS) {
                evict(key);
            }
        };
        if (waitsForCommit) {
            TransactionSynchronizationManager.registerSynchronization(new TransactionSynchronization() {
                @Override
                public void afterCommit() {
                    fill.run();
                }

                @Override
                public void afterCompletion(int status) {
                    path.finish(reads);
                }
            });
            return true;
        }
        try {
            fill.run();
        } finally {
            path.finish(reads);
        }
        return true;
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
        return stock.cache().putIfAbsent(key, value);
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
                // A read-only transaction has no uncommitted rows, so its readers need not wait for its end.
                boolean waits = TransactionSynchronizationManager.isSynchronizationActive()
                        && !TransactionSynchronizationManager.isCurrentTransactionReadOnly();
                if (!fillMiss(key, value, waits)) {
                    super.put(key, value);
                }
            }
        };
    }
}
