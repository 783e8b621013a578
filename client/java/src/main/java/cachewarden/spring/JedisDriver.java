package cachewarden.spring;

import java.util.ArrayList;
import java.util.List;
import java.util.function.BiFunction;
import java.util.function.Function;
import org.springframework.data.redis.connection.RedisClusterConnection;
import org.springframework.data.redis.connection.RedisConnection;
import org.springframework.util.ReflectionUtils;
import redis.clients.jedis.AbstractPipeline;
import redis.clients.jedis.Response;
import redis.clients.jedis.exceptions.JedisDataException;

/** Uses Jedis's own pipelines. */
final class JedisDriver implements Driver {
    @Override
    public List<byte[]> read(RedisConnection connection, byte[][] keys) {
        if (keys.length == 1 || !(connection instanceof RedisClusterConnection)) {
            return Driver.super.read(connection, keys);
        }
        return pipeline(connection, List.of(keys), (pipeline, key) -> pipeline.mget(key),
                key -> connection.stringCommands().mGet(key)).stream().map(values -> values.get(0)).toList();
    }

    @Override
    public List<Object> run(RedisConnection connection, List<Script.Call> calls) {
        if (calls.size() == 1) {
            return Driver.super.run(connection, calls);
        }
        return pipeline(connection, calls,
                (pipeline, call) -> pipeline.evalsha(Redis.bytes(call.script().sha), List.of(call.keys()),
                        List.of(call.arguments())),
                call -> runOne(connection, call));
    }

    @Override
    public boolean isRefusal(Throwable cause) {
        return cause instanceof JedisDataException;
    }

    /** A pipeline follows no redirection and loads no script, so what fails in it is tried again alone. */
    private static <T, R> List<R> pipeline(RedisConnection connection, List<T> requests,
            BiFunction<AbstractPipeline, T, Response<R>> send, Function<T, R> sendAlone) {
        // The method's class and return type differ between releases of Jedis.
        Object client = connection.getNativeConnection();
        List<Response<R>> sent;
        try (var pipeline = (AbstractPipeline) ReflectionUtils.invokeMethod(
                ReflectionUtils.findMethod(client.getClass(), "pipelined"), client)) {
            sent = requests.stream().map(request -> send.apply(pipeline, request)).toList();
            pipeline.sync();
        }
        List<R> replies = new ArrayList<>();
        for (int i = 0; i < sent.size(); i++) {
            try {
                replies.add(sent.get(i).get());
            } catch (JedisDataException | IllegalStateException e) {
                replies.add(sendAlone.apply(requests.get(i)));
            }
        }
        return replies;
    }
}
