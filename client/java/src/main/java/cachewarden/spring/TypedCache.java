package cachewarden.spring;

import java.util.Collection;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Function;
import java.util.stream.Collectors;
import org.springframework.util.Assert;

/**
 * Reads one of the application's caches without annotations, on the same keys and values. A loader must read from the
 * primary database. Its exceptions reach the caller as they are.
 */
public final class TypedCache<K, V> {
    private final LeasedCache cache;
    private final List<String> tags;

    TypedCache(LeasedCache cache, List<String> tags) {
        this.cache = cache;
        this.tags = tags;
    }

    /** Entries read through the result are invalidated by any of these tags, and not by their keys. Keep one order. */
    public TypedCache<K, V> tagged(String... names) {
        List<String> list = List.of(names);
        list.forEach(tag -> Assert.hasLength(tag, "a tag cannot be empty"));
        return new TypedCache<>(cache, list);
    }

    /**
     * The cached value, or else the loader's. Null means that there is no such row.
     *
     * @throws LoadRejectedException if the cap on loads or the breaker kept the loader from running
     */
    public V fetch(K key, Function<? super K, ? extends V> loader) {
        Read read = cache.newRead(key);
        cache.fetch(List.of(read), tags, mine -> read.value = loader.apply(key));
        return cast(read.value);
    }

    /**
     * The values of the keys that have a row, in the keys' order. The loader gets the keys that this caller must load,
     * and leaves out those with no row. It is called again if another caller gives up keys that it was loading.
     */
    public Map<K, V> fetchAll(Collection<? extends K> keys,
            Function<? super Set<K>, ? extends Map<K, ? extends V>> loader) {
        List<Read> reads = keys.stream().distinct().map(cache::newRead).toList();
        cache.fetch(reads, tags, mine -> {
            Set<K> wanted = mine.stream().map(read -> TypedCache.<K>cast(read.key))
                    .collect(Collectors.toCollection(LinkedHashSet::new));
            Map<K, ? extends V> rows = loader.apply(wanted);
            mine.forEach(read -> read.value = rows.get(read.key));
        });
        Map<K, V> values = new LinkedHashMap<>();
        reads.stream().filter(read -> read.value != null).forEach(read -> values.put(cast(read.key), cast(read.value)));
        return values;
    }

    /** Deletes the key at once, as {@code @CacheEvict} does outside a transaction. */
    public void evict(K key) {
        Assert.state(tags.isEmpty(), "a tagged entry is invalidated by its tags");
        cache.evict(key);
    }

    @SuppressWarnings("unchecked")
    private static <T> T cast(Object value) {
        return (T) value;
    }
}
