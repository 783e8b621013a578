package cachewarden.spring;

import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.function.BooleanSupplier;
import java.util.function.Predicate;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.dao.DataAccessException;
import org.springframework.data.redis.connection.RedisConnection;

/** Changes keys in one Redis. Each change revokes the leases first, and tells the local caches afterwards. */
record WritePath(Redis redis, Broadcast broadcast, Sender sender, Executor background) {
    private static final Log LOG = LogFactory.getLog(WritePath.class);

    void replace(byte[] key, byte[] value, Duration ttl) {
        run(() -> change(key, false, connection -> ttl.isZero() ? connection.stringCommands().set(key, value)
                : connection.stringCommands().pSetEx(key, ttl.toMillis(), value)));
    }

    /** Runs watch.lua's "set" or "add". Null if Redis failed, or has lost the watch with its whole table. */
    Boolean writeWatched(String action, byte[] key, String watch, byte[] value, Duration ttl) {
        Object reply = redis.tryRun(() -> Script.WATCH_WRITE.with(key, redis.leaseTable(key), action, watch, value,
                ttl.isZero() ? "forever" : ttl.toMillis()));
        if (!(reply instanceof Long stored) || stored < 0) {
            return null;
        }
        return broadcast.tryAnnounce(key) || stored == 0 ? Boolean.valueOf(stored == 1) : null;
    }

    /** For a value that a fill has replaced. */
    void announce(byte[] key) {
        change(key, false, connection -> true);
    }

    /** True if the key is known to have existed. */
    boolean delete(byte[] key) {
        return run(() -> change(key, true, connection -> connection.keyCommands().unlink(key) > 0));
    }

    void clear(Runnable deleteKeys) {
        offEventLoop(() -> {
            redis.call(connection -> connection.keyCommands().unlink(redis.leaseTables()));
            try {
                deleteKeys.run();
            } finally {
                broadcast.announceClear();
            }
        });
    }

    /** With a delete topic, the worker repeats each delete, and makes up for a change that Redis failed. */
    private boolean change(byte[] key, boolean isDelete, Predicate<RedisConnection> command) {
        String text = Redis.text(key);
        boolean canSend = sender.sendsDeletes() && Arrays.equals(text.getBytes(StandardCharsets.UTF_8), key);
        boolean result = false;
        boolean needsWorker = isDelete;
        try {
            byte[] table = redis.leaseTable(key);
            if (isDelete) {
                redis.call(connection -> connection.hashCommands().hDel(table, key));
            } else { // a new value is no invalidation, so the key's watch stays
                redis.require(Script.WATCH_WRITE.with(key, table, "revoke"));
            }
            result = redis.call(command::test);
            broadcast.announce(key);
        } catch (DataAccessException e) {
            broadcast.forget(key);
            if (!canSend) {
                throw e;
            }
            needsWorker = true;
        }
        if (canSend && needsWorker) {
            sender.sendDelete(text.startsWith(ReadPath.TAG_PREFIX)
                    ? Map.of("tags", List.of(text.substring(ReadPath.TAG_PREFIX.length())))
                    : Map.of("keys", List.of(text)));
        }
        return result;
    }

    void offEventLoop(Runnable step) {
        run(() -> {
            step.run();
            return true;
        });
    }

    /** For asynchronous methods, Spring can call the cache on the very thread that must read Redis's reply. */
    private boolean run(BooleanSupplier change) {
        if (!isOnEventLoop()) {
            return change.getAsBoolean();
        }
        CompletableFuture.runAsync(change::getAsBoolean, background).exceptionally(failure -> {
            LOG.error("An asynchronous change to the cache failed", failure);
            return null;
        });
        return false;
    }

    static boolean isOnEventLoop() {
        return isEventLoop(Thread.currentThread().getClass());
    }

    private static boolean isEventLoop(Class<?> thread) {
        return thread != null && (thread.getName().startsWith("io.netty.") || isEventLoop(thread.getSuperclass()));
    }
}
