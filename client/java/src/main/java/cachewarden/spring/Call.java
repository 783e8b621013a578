package cachewarden.spring;

import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;

/**
 * One call of a method with cache annotations. For a plain {@code @Cacheable}, Spring calls get, the method and put,
 * and tells the cache nothing if the method throws or {@code unless} vetoes. So the call owns the leases: only its own
 * put can use them, and its end releases the rest.
 */
abstract class Call {
    /** The keys stored so far. With both {@code @Cacheable} and {@code @CachePut}, Spring puts a key twice. */
    final Set<ByteBuffer> filled = new HashSet<>();
    /** Completes once the result is wanted. A Mono that no one subscribes to must take no lease. */
    final CompletableFuture<Void> awaited = new CompletableFuture<>();
    /** When the method or its transaction began. */
    volatile long snapshotTime;

    private final List<Miss> misses = new ArrayList<>();
    private boolean isOver;

    record Miss(ReadPath path, WritePath writes, Read read) {
        void finish() {
            writes.offEventLoop(() -> path.finish(List.of(read)));
        }
    }

    /** Whether the method has a {@code @CachePut}, and so may be a write. */
    abstract boolean writes();

    /** Whether {@link #end} will be called. */
    abstract boolean hasEnd();

    void add(Miss miss) {
        synchronized (this) {
            if (!isOver) {
                misses.add(miss);
                return;
            }
        }
        miss.finish();
    }

    synchronized List<Miss> misses() {
        return List.copyOf(misses);
    }

    /** The one read that awaits this key's put, or none. The caller must finish it. */
    synchronized List<Read> take(ReadPath path, byte[] redisKey) {
        for (int i = 0; i < misses.size(); i++) {
            if (misses.get(i).path == path && Arrays.equals(misses.get(i).read.redisKey, redisKey)) {
                return List.of(misses.remove(i).read);
            }
        }
        return List.of();
    }

    void end() {
        List<Miss> left;
        synchronized (this) {
            isOver = true;
            left = misses();
            misses.clear();
        }
        left.forEach(Miss::finish);
    }
}
