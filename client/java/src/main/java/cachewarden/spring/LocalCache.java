package cachewarden.spring;

import com.github.benmanes.caffeine.cache.Cache;
import com.github.benmanes.caffeine.cache.Caffeine;
import com.github.benmanes.caffeine.cache.Expiry;
import java.nio.ByteBuffer;
import java.time.Duration;

/** One cache's values in this process, as objects. It serves only while the broadcast's news is recent. */
final class LocalCache {
    private static final int ITEM_OVERHEAD = 200;

    private final CachewardenProperties.Local settings;
    private final Broadcast broadcast;
    private final Cache<ByteBuffer, Item> items;

    /**
     * An item is made at the miss, with no value. Like a lease, it is then there for an invalidation to remove, so
     * that the read in progress can't be kept. Items are compared by identity.
     */
    static final class Item {
        final Object value;
        private final int size;
        private final Duration ttl;

        private Item(Object value, int size, Duration ttl) {
            this.value = value;
            this.size = size;
            this.ttl = ttl;
        }
    }

    LocalCache(CachewardenProperties.Local settings, Broadcast broadcast) {
        this.settings = settings;
        this.broadcast = broadcast;
        items = Caffeine.newBuilder().maximumWeight(settings.size().toBytes())
                .weigher((ByteBuffer key, Item item) -> ITEM_OVERHEAD + key.capacity() + item.size)
                .expireAfter(Expiry.writing((ByteBuffer key, Item item) -> item.ttl)).build();
    }

    boolean isServing() {
        return broadcast.isNewerThan(settings.maxLag());
    }

    /** The value's item, or a placeholder to pass to {@link #keep}, or null while the cache is off. */
    Item find(byte[] key) {
        return isServing() ? items.get(ByteBuffer.wrap(key), unused -> new Item(null, 0, settings.ttl())) : null;
    }

    /** A TTL of zero is none. */
    void keep(byte[] key, Item placeholder, Object value, int size, Duration ttl) {
        if (size <= settings.size().toBytes() / 4) {
            items.asMap().replace(ByteBuffer.wrap(key), placeholder,
                    new Item(value, size, Policy.shorter(ttl, settings.ttl())));
        }
    }

    void drop(byte[] key) {
        items.invalidate(ByteBuffer.wrap(key));
    }

    void clear() {
        items.invalidateAll();
    }
}
