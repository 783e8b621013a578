package cachewarden.spring;

import java.time.Duration;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import java.util.stream.Stream;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.dao.DataAccessException;
import org.springframework.data.domain.Range;
import org.springframework.data.redis.connection.Limit;
import org.springframework.data.redis.connection.RedisStreamCommands.XAddOptions;
import org.springframework.data.redis.connection.stream.ByteRecord;
import org.springframework.data.redis.connection.stream.StreamRecords;

/** The stream of invalidated keys: applies it to this process's local caches, and adds to it for the others'. */
final class Broadcast {
    private static final Log LOG = LogFactory.getLog(Broadcast.class);
    private static final byte[] STREAM = Redis.bytes("cachewarden:broadcast");
    private static final int ENTRIES_PER_READ = 256;
    private static final int POLL_MS = 20;

    private final Redis redis;
    private final List<LocalCache> caches = new CopyOnWriteArrayList<>();
    /** When the last poll that reached the stream's end began; null while there is no unbroken chain of entries. */
    private volatile Long completeAt;
    private ByteRecord last;
    private boolean hasWarned;

    Broadcast(Redis redis) {
        this.redis = redis;
    }

    synchronized LocalCache newCache(CachewardenProperties.Local settings, ScheduledExecutorService poller) {
        if (caches.isEmpty()) {
            poller.scheduleWithFixedDelay(this::poll, 0, POLL_MS, TimeUnit.MILLISECONDS);
        }
        LocalCache cache = new LocalCache(settings, this);
        caches.add(cache);
        return cache;
    }

    boolean isNewerThan(Duration lag) {
        Long at = completeAt;
        return at != null && System.nanoTime() - at < lag.toNanos();
    }

    /** Call it after changing the key in Redis, or a local cache could fetch the old value again. */
    void announce(byte[] key) {
        forget(key);
        redis.require(Script.BROADCAST.with(STREAM, Redis.newToken(), key));
    }

    boolean tryAnnounce(byte[] key) {
        forget(key);
        return redis.tryRun(() -> Script.BROADCAST.with(STREAM, Redis.newToken(), key)) instanceof Long;
    }

    void announceClear() {
        caches.forEach(LocalCache::clear);
        Map<byte[], byte[]> fields = new LinkedHashMap<>();
        fields.put(Redis.bytes("n"), Redis.bytes(Redis.newToken()));
        fields.put(Redis.bytes("clear"), Redis.bytes(1));
        try {
            redis.call(connection -> connection.keyCommands().exists(STREAM) ? connection.streamCommands()
                    .xAdd(StreamRecords.rawBytes(fields).withStreamKey(STREAM), XAddOptions.makeNoStream()) : null);
        } catch (DataAccessException e) {
            // Redis 6.0 lacks NOMKSTREAM, and a full Redis takes no entry. Losing the stream clears the caches too.
            redis.call(connection -> connection.keyCommands().unlink(STREAM));
        }
    }

    void forget(byte[] key) {
        caches.forEach(cache -> cache.drop(key));
    }

    private void poll() {
        try {
            if (last == null) {
                startAtEnd();
            }
            while (last != null && readOn() == ENTRIES_PER_READ) {
                LOG.debug("Catching up with the broadcast");
            }
        } catch (RuntimeException e) {
            stop(e.toString());
        }
    }

    private void startAtEnd() {
        List<ByteRecord> end = redis.attempt(() -> Stream.of(STREAM), connection ->
                connection.streamCommands().xRevRange(STREAM, Range.unbounded(), Limit.limit().count(1)));
        if (end == null || end.isEmpty()) {
            stop(end == null ? "Redis can't be read" : "no worker with invalidate.broadcast is running");
            return;
        }
        // Only now, so that every read that can still be kept began after that entry.
        caches.forEach(LocalCache::clear);
        last = end.get(0);
        hasWarned = false;
    }

    /** Reads from the last entry applied. If that is still there, with its nonce, none was missed. */
    private int readOn() {
        long askedAt = System.nanoTime();
        Range<String> rest = Range.rightUnbounded(Range.Bound.inclusive(last.getId().getValue()));
        List<ByteRecord> entries = redis.call(connection ->
                connection.streamCommands().xRange(STREAM, rest, Limit.limit().count(ENTRIES_PER_READ)));
        if (entries.isEmpty() || !identity(entries.get(0)).equals(identity(last))) {
            stop("the broadcast has a gap");
            return 0;
        }
        entries.stream().skip(1).forEach(entry -> entry.getValue().forEach(this::apply));
        last = entries.get(entries.size() - 1);
        if (entries.size() < ENTRIES_PER_READ) {
            completeAt = askedAt;
        }
        return entries.size();
    }

    private void apply(byte[] field, byte[] value) {
        // Keys are numbered. Any other field but the nonce is "clear", or from a later release: clearing suits both.
        if (field.length > 0 && Character.isDigit(field[0])) {
            forget(value);
        } else if (!isNonce(field)) {
            caches.forEach(LocalCache::clear);
        }
    }

    private void stop(String reason) {
        completeAt = null;
        last = null;
        if (!hasWarned) {
            LOG.warn("Local caches are off until the broadcast can be followed: " + reason);
        }
        hasWarned = true;
    }

    private static String identity(ByteRecord entry) {
        return entry.getId() + " " + entry.getValue().entrySet().stream().filter(field -> isNonce(field.getKey()))
                .map(field -> Redis.text(field.getValue())).findAny().orElse("");
    }

    private static boolean isNonce(byte[] field) {
        return field.length == 1 && field[0] == 'n';
    }
}
