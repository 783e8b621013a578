package cachewarden.spring;

import io.lettuce.core.RedisCommandExecutionException;
import io.lettuce.core.RedisFuture;
import io.lettuce.core.ScriptOutputType;
import io.lettuce.core.cluster.RedisClusterClient;
import io.lettuce.core.cluster.SlotHash;
import io.lettuce.core.cluster.api.async.RedisClusterAsyncCommands;
import io.lettuce.core.cluster.models.partitions.Partitions;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Executor;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.springframework.core.task.SimpleAsyncTaskExecutor;
import org.springframework.dao.QueryTimeoutException;
import org.springframework.data.redis.RedisSystemException;
import org.springframework.data.redis.connection.RedisConnection;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.lettuce.LettuceConnection;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;

/** Sends on the application's shared connection, and only then waits for the replies. */
final class LettuceDriver implements Driver {
    private static final Executor CONNECTOR = new SimpleAsyncTaskExecutor("cachewarden-connect-");

    private final LettuceConnectionFactory factory;
    private final Duration timeout;
    private volatile CompletableFuture<Void> firstConnection;
    /** A Cluster's nodes, which Lettuce keeps up to date in place. */
    private volatile Partitions nodes;

    LettuceDriver(RedisConnectionFactory factory, Duration timeout) {
        this.factory = (LettuceConnectionFactory) factory;
        this.timeout = timeout;
    }

    /** Spring connects at first use, under a lock, and a silent Redis would hold each reader in turn for a minute. */
    @Override
    public void awaitConnection() {
        CompletableFuture<Void> attempt = firstConnection;
        await(attempt == null || attempt.isCompletedExceptionally() ? connect() : attempt, deadline());
    }

    private synchronized CompletableFuture<Void> connect() {
        if (firstConnection == null || firstConnection.isCompletedExceptionally()) {
            firstConnection = CompletableFuture.runAsync(() -> {
                try (RedisConnection connection = factory.getConnection()) {
                    commands(connection);
                }
                if (factory.getNativeClient() instanceof RedisClusterClient cluster) {
                    nodes = cluster.getPartitions();
                }
            }, CONNECTOR);
        }
        return firstConnection;
    }

    @Override
    public CompletableFuture<byte[]> readLater(byte[] key) {
        CompletableFuture<Void> attempt = firstConnection;
        if (attempt == null || !attempt.isDone() || attempt.isCompletedExceptionally()
                || !factory.getShareNativeConnection()) {
            return Driver.super.readLater(key);
        }
        try (RedisConnection connection = factory.getConnection()) {
            return commands(connection).get(key).toCompletableFuture()
                    .orTimeout(timeout.toMillis(), TimeUnit.MILLISECONDS).exceptionally(failure -> null);
        }
    }

    @Override
    public List<String> nodesOf(Supplier<Stream<byte[]>> keys) {
        return nodes == null ? Driver.super.nodesOf(keys)
                : keys.get().map(key -> nodes.getPartitionBySlot(SlotHash.getSlot(key)))
                        .map(node -> node == null ? "no node" : node.getNodeId()).distinct().toList();
    }

    @Override
    public List<byte[]> read(RedisConnection connection, byte[][] keys) {
        var reply = commands(connection).mget(keys);
        try {
            var pairs = await(reply, deadline());
            List<byte[]> values = new ArrayList<>(keys.length);
            pairs.forEach(pair -> values.add(pair.getValueOrElse(null)));
            return values;
        } finally {
            abandon(reply);
        }
    }

    @Override
    public List<Object> run(RedisConnection connection, List<Script.Call> calls) {
        var commands = commands(connection);
        List<RedisFuture<Object>> sent = new ArrayList<>();
        try {
            for (Script.Call call : calls) {
                sent.add(commands.evalsha(call.script().sha, output(call), call.keys(), call.arguments()));
            }
            List<Object> replies = replies(sent);
            for (int i = 0; i < calls.size(); i++) {
                Script.Call call = calls.get(i);
                if (Driver.isScriptMissing(replies.get(i))) {
                    sent.set(i, commands.eval(call.script().source, output(call), call.keys(), call.arguments()));
                }
            }
            return replies(sent);
        } finally {
            sent.forEach(LettuceDriver::abandon);
        }
    }

    @Override
    public boolean isRefusal(Throwable cause) {
        return cause instanceof RedisCommandExecutionException;
    }

    private List<Object> replies(List<RedisFuture<Object>> sent) {
        long deadline = deadline();
        List<Object> replies = new ArrayList<>(sent.size());
        for (RedisFuture<Object> reply : sent) {
            try {
                replies.add(await(reply, deadline));
            } catch (RedisSystemException e) {
                if (!isRefusal(e.getCause())) {
                    throw e;
                }
                replies.add(e);
            }
        }
        return replies;
    }

    private long deadline() {
        return System.nanoTime() + timeout.toNanos();
    }

    private <T> T await(Future<T> reply, long deadline) {
        try {
            return reply.get(deadline - System.nanoTime(), TimeUnit.NANOSECONDS);
        } catch (ExecutionException e) {
            throw new RedisSystemException("Redis failed", e.getCause());
        } catch (TimeoutException e) {
            throw new QueryTimeoutException("Redis gave no reply within " + timeout.toMillis() + " ms", e);
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
            throw new RedisSystemException("interrupted while waiting for Redis", e);
        }
    }

    /** Or Lettuce would send the command once it has reconnected, and take a lease that no one uses. */
    private static void abandon(Future<?> reply) {
        if (!reply.isDone()) {
            reply.cancel(false);
        }
    }

    private static RedisClusterAsyncCommands<byte[], byte[]> commands(RedisConnection connection) {
        return ((LettuceConnection) connection).getNativeConnection();
    }

    private static ScriptOutputType output(Script.Call call) {
        return ScriptOutputType.valueOf(call.script().returns.name());
    }
}
