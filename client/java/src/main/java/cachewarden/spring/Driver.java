package cachewarden.spring;

import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.springframework.core.NestedExceptionUtils;
import org.springframework.dao.DataAccessException;
import org.springframework.data.redis.connection.RedisConnection;

/**
 * Many reads or scripts in one round trip to each node. Spring's own pipelines won't do: with Lettuce each opens a
 * connection, and with Jedis there are none in a Cluster. These defaults are for other drivers, and take turns.
 */
interface Driver {
    /** Throws unless a connection can be had soon. */
    default void awaitConnection() {
    }

    /** Reads a key without blocking. The result is null if the key is missing, or if that can't be done. */
    default CompletableFuture<byte[]> readLater(byte[] key) {
        return CompletableFuture.completedFuture(null);
    }

    /** The nodes that hold the keys, where the driver can tell without asking Redis. Otherwise all count as one. */
    default List<String> nodesOf(Supplier<Stream<byte[]>> keys) {
        return List.of("redis");
    }

    default List<byte[]> read(RedisConnection connection, byte[][] keys) {
        return connection.stringCommands().mGet(keys);
    }

    /** A call that Redis refuses has an exception in place of its reply. A failure to reach Redis is thrown. */
    default List<Object> run(RedisConnection connection, List<Script.Call> calls) {
        return calls.stream().map(call -> runOne(connection, call)).toList();
    }

    default boolean isRefusal(Throwable cause) {
        return false;
    }

    default Object runOne(RedisConnection connection, Script.Call call) {
        Script script = call.script();
        try {
            try {
                return connection.scriptingCommands()
                        .evalSha(script.sha, script.returns, script.keyCount, call.words());
            } catch (DataAccessException e) {
                if (!isScriptMissing(e)) {
                    throw e;
                }
                return connection.scriptingCommands()
                        .eval(script.source, script.returns, script.keyCount, call.words());
            }
        } catch (DataAccessException e) {
            if (isRefusal(e.getMostSpecificCause())) {
                return e;
            }
            throw e;
        }
    }

    static boolean isScriptMissing(Object reply) {
        return reply instanceof Throwable failure
                && String.valueOf(NestedExceptionUtils.getMostSpecificCause(failure).getMessage()).contains("NOSCRIPT");
    }
}
