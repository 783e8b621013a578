import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import redis.clients.jedis.DefaultJedisClientConfig;
import redis.clients.jedis.Jedis;

/**
 * Runs one baseline after another in the same JVM, so that later runs find the code compiled.
 *
 * <p>A line of tab-separated name=value settings starts a run, and the next line ends it.
 */
public final class Baselines {
    public static void main(String[] arguments) throws Exception {
        Thread.setDefaultUncaughtExceptionHandler((thread, failure) -> {
            failure.printStackTrace();
            Runtime.getRuntime().halt(1);
        });
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            Map<String, String> settings = new HashMap<>();
            for (String setting : line.split("\t")) {
                String[] parts = setting.split("=", 2);
                settings.put(parts[0], parts[1]);
            }
            AtomicBoolean stopping = new AtomicBoolean();
            List<Thread> runs = new ArrayList<>();
            for (int i = Integer.parseInt(settings.getOrDefault("consumers", "1")); i > 0; i--) {
                runs.add(new Thread(baseline(settings, stopping)));
            }
            runs.forEach(Thread::start);
            input.readLine();
            stopping.set(true);
            for (Thread run : runs) {
                run.join();
            }
            System.gc(); // so that no run pays for the garbage of the one before
            System.out.println("stopped");
        }
    }

    private static Runnable baseline(Map<String, String> settings, AtomicBoolean stopping) {
        if (settings.containsKey("binlog")) {
            return new BinlogReader(settings, stopping);
        }
        return settings.containsKey("statement")
                ? new JdbcConsumer(settings, stopping) : new Invalidator(settings, stopping);
    }

    static Jedis redis(Map<String, String> settings) {
        var config = DefaultJedisClientConfig.builder().autoNegotiateProtocol(false).timeoutMillis(60_000).build();
        return new Jedis("127.0.0.1", Integer.parseInt(settings.get("port")), config);
    }

    static KafkaConsumer<byte[], byte[]> consumer(Map<String, String> settings, int recordsPerPoll) {
        Map<String, Object> properties = Map.of(
                "bootstrap.servers", settings.get("brokers"),
                "group.id", settings.get("group"),
                "enable.auto.commit", false,
                "auto.offset.reset", "earliest",
                "max.poll.records", recordsPerPoll,
                "max.partition.fetch.bytes", 2 << 20,
                "receive.buffer.bytes", -1,
                "enable.metrics.push", false);
        return new KafkaConsumer<>(properties, new ByteArrayDeserializer(), new ByteArrayDeserializer());
    }
}
