package cachewarden.spring;

import com.github.benmanes.caffeine.cache.Caffeine;
import com.github.benmanes.caffeine.cache.RemovalCause;
import java.nio.ByteBuffer;
import java.util.LinkedList;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.CompletableFuture;
import org.springframework.util.DigestUtils;

/**
 * One cache's misses that were written by hand, so that a put may follow on any thread, or never. A put belongs to its
 * own thread's last miss of the key. Without one it could belong to any, and must be safe whichever that is.
 */
final class OpenMisses {
    private static final int MOST_KEYS = 50_000;
    private static final long MEMORY_NS = ReadPath.LONGEST_LEASE.toNanos();

    private final Map<Own, Miss> byThread = Caffeine.newBuilder().maximumSize(MOST_KEYS)
            .expireAfterWrite(ReadPath.LONGEST_LEASE).<Own, Miss>build().asMap();
    private final Map<ByteBuffer, Counts> byKey = Caffeine.newBuilder().maximumSize(MOST_KEYS)
            .expireAfterWrite(ReadPath.LONGEST_LEASE).evictionListener(this::forget).build().asMap();
    private volatile long overflowedAt = System.nanoTime() - MEMORY_NS;

    /** Its watch is empty if it has none. Its turn is null unless it holds one. */
    record Miss(String watch, CompletableFuture<Void> turn) { }

    private record Own(long thread, ByteBuffer key) {
        Own(ByteBuffer key) {
            this(Thread.currentThread().getId(), key);
        }
    }

    void add(ByteBuffer key, Miss miss) {
        byKey.compute(key, (unused, counts) -> (counts == null ? new Counts() : counts).add(miss));
        if (!WritePath.isOnEventLoop()) { // which serves many readers at once
            byThread.put(new Own(key), miss);
        }
    }

    /** This thread's miss, or null. */
    Miss takeOwn(ByteBuffer key) {
        Miss miss = byThread.remove(new Own(key));
        if (miss != null) {
            byKey.computeIfPresent(key, (unused, counts) -> counts.remove(miss) ? null : counts);
        }
        return miss;
    }

    /** What judges a put of this value that has no miss of its own, or null if the key has had no miss. */
    Miss takeAny(ByteBuffer key, byte[] value) {
        Counts counts = byKey.get(key);
        Miss miss = counts == null ? null : counts.takeAny(value);
        return miss == null && isRemembered(overflowedAt) ? new Miss("", null) : miss;
    }

    private void forget(ByteBuffer key, Counts counts, RemovalCause cause) {
        if (cause == RemovalCause.SIZE) {
            overflowedAt = System.nanoTime();
        }
    }

    private static boolean isRemembered(long time) {
        return System.nanoTime() - time < MEMORY_NS;
    }

    /** One key's misses: those under its latest watch, and the older ones, whose loads may be stale. */
    private static final class Counts {
        private final Queue<CompletableFuture<Void>> turns = new LinkedList<>();
        private String watch = "";
        private long latest;
        private long latestAt;
        private long older;
        private long olderAt;
        private String lastValue;
        private long repeats;

        synchronized Counts add(Miss miss) {
            if (!miss.watch.equals(watch) && latest > 0) {
                older = older() + latest;
                olderAt = latestAt;
                latest = 0;
            }
            repeats = miss.watch.equals(watch) ? repeats : 0;
            watch = miss.watch;
            latest++;
            latestAt = System.nanoTime();
            turns.removeIf(CompletableFuture::isDone);
            if (miss.turn != null) {
                turns.add(miss.turn);
            }
            return this;
        }

        /** True if none is left. */
        synchronized boolean remove(Miss miss) {
            if (miss.watch.equals(watch)) {
                latest = Math.max(latest - 1, 0);
            } else {
                older = Math.max(older - 1, 0);
            }
            return latest + older() == 0;
        }

        /** More puts of one value than there are older misses can't all be stale. That lets a busy key be cached. */
        synchronized Miss takeAny(byte[] value) {
            if (!isRemembered(latestAt)) {
                return null;
            }
            String digest = older() == 0 ? "" : DigestUtils.md5DigestAsHex(value);
            repeats = digest.equals(lastValue) ? repeats + 1 : 1;
            lastValue = digest;
            turns.removeIf(CompletableFuture::isDone);
            Miss judge = new Miss(repeats > older() ? watch : "", turns.poll());
            if (latest > 0) {
                latest--;
            } else {
                older = Math.max(older - 1, 0);
                repeats = 0;
            }
            return judge;
        }

        private long older() {
            return isRemembered(olderAt) ? older : 0;
        }
    }
}
