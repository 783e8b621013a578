package cachewarden.spring;

import com.github.benmanes.caffeine.cache.Caffeine;
import java.nio.ByteBuffer;
import java.util.Map;
import java.util.concurrent.CompletableFuture;

/** Each thread's last miss of a key that it read by hand. A put may follow, or never. A forgotten miss guards none. */
final class OpenMisses {
    private static final int MOST_MISSES = 50_000;

    private final Map<Own, Miss> byThread = Caffeine.newBuilder().maximumSize(MOST_MISSES)
            .expireAfterWrite(ReadPath.LONGEST_LEASE).<Own, Miss>build().asMap();

    /** Its watch is empty if it has none. Its turn is null unless it holds one. */
    record Miss(String watch, CompletableFuture<Void> turn) { }

    private record Own(long thread, ByteBuffer key) {
        Own(ByteBuffer key) {
            this(Thread.currentThread().getId(), key);
        }
    }

    void add(ByteBuffer key, Miss miss) {
        if (!WritePath.isOnEventLoop()) { // which serves many readers at once
            byThread.put(new Own(key), miss);
        }
    }

    /** This thread's miss, or null. */
    Miss take(ByteBuffer key) {
        return byThread.remove(new Own(key));
    }
}
