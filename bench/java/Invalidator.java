import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonToken;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.TopicPartition;
import redis.clients.jedis.Jedis;
import redis.clients.jedis.Pipeline;

/**
 * Deletes {prefix}:{id} for each change of a table that has a rule, again a second later, and then commits.
 *
 * <p>Commands leave while the rest of a poll is still being parsed, so Redis works in parallel with no hand-over
 * between threads. Where there are several rules, an event of another table is dropped without being parsed.
 */
final class Invalidator implements Runnable {
    private static final int RECORDS_PER_POLL = 10_000;
    private static final int KEYS_PER_COMMAND = 128;
    private static final long DELAY_MS = 1000;
    private static final long COMMIT_EVERY_MS = 1000;
    private static final long SHORTEST_POLL_MS = 5;
    private static final long LONGEST_POLL_MS = 100;
    private static final JsonFactory JSON = new JsonFactory();
    private static final byte[] TABLE_MEMBER = "\"table\":\"".getBytes(StandardCharsets.UTF_8);

    private record Delayed(long dueMs, List<byte[][]> commands, Map<TopicPartition, OffsetAndMetadata> offsets) {}

    private final Map<String, String> settings;
    private final AtomicBoolean stopping;
    private final ArrayDeque<Delayed> delayed = new ArrayDeque<>();
    private final Map<TopicPartition, OffsetAndMetadata> finished = new HashMap<>();
    private final List<byte[]> keys = new ArrayList<>();
    private final List<String> ids = new ArrayList<>();
    private final Map<String, String> prefixes = new HashMap<>();
    private String database;
    private String table;

    Invalidator(Map<String, String> settings, AtomicBoolean stopping) {
        this.settings = settings;
        this.stopping = stopping;
        for (String rule : settings.getOrDefault("rules", "products:product").split(",")) {
            String[] parts = rule.split(":");
            prefixes.put(parts[0], parts[1] + ":");
        }
    }

    @Override
    public void run() {
        try (Jedis redis = Baselines.redis(settings);
                KafkaConsumer<byte[], byte[]> consumer = Baselines.consumer(settings, RECORDS_PER_POLL)) {
            Pipeline pipeline = redis.pipelined();
            consumer.subscribe(List.of(settings.get("topic")));
            long committedMs = nowMs();
            while (!stopping.get()) {
                ConsumerRecords<byte[], byte[]> records = consumer.poll(Duration.ofMillis(waitMs()));
                List<byte[][]> commands = deleteFirst(records, pipeline);
                deleteDue(pipeline);
                pipeline.sync();
                if (!records.isEmpty()) {
                    delayed.add(new Delayed(nowMs() + DELAY_MS, commands, records.nextOffsets()));
                }
                if (!finished.isEmpty() && nowMs() - committedMs >= COMMIT_EVERY_MS) {
                    consumer.commitAsync(new HashMap<>(finished), null);
                    finished.clear();
                    committedMs = nowMs();
                }
            }
        } catch (IOException failure) {
            throw new UncheckedIOException(failure);
        }
    }

    private static long nowMs() {
        return System.nanoTime() / 1_000_000;
    }

    private long waitMs() {
        return delayed.isEmpty() ? LONGEST_POLL_MS
                : Math.max(SHORTEST_POLL_MS, Math.min(LONGEST_POLL_MS, delayed.peek().dueMs() - nowMs()));
    }

    private List<byte[][]> deleteFirst(ConsumerRecords<byte[], byte[]> records, Pipeline pipeline) throws IOException {
        List<byte[][]> commands = new ArrayList<>();
        for (ConsumerRecord<byte[], byte[]> record : records) {
            collectKeys(record.value());
            if (keys.size() >= KEYS_PER_COMMAND) {
                commands.add(send(pipeline));
            }
        }
        if (!keys.isEmpty()) {
            commands.add(send(pipeline));
        }
        return commands;
    }

    private byte[][] send(Pipeline pipeline) {
        byte[][] command = keys.toArray(new byte[0][]);
        keys.clear();
        pipeline.unlink(command);
        return command;
    }

    private void deleteDue(Pipeline pipeline) {
        for (long now = nowMs(); !delayed.isEmpty() && delayed.peek().dueMs() <= now; ) {
            Delayed batch = delayed.poll();
            batch.commands().forEach(pipeline::unlink);
            finished.putAll(batch.offsets());
        }
    }

    /** Debezium names the table after the rows, so the search starts at the end. */
    private static String peekTable(byte[] message) {
        for (int start = message.length; start >= TABLE_MEMBER.length; start--) {
            int member = start - TABLE_MEMBER.length;
            if (message[member + 1] == 't'
                    && Arrays.equals(message, member, start, TABLE_MEMBER, 0, TABLE_MEMBER.length)) {
                int end = start;
                while (message[end] != '"') {
                    end++;
                }
                return new String(message, start, end - start, StandardCharsets.UTF_8);
            }
        }
        return null;
    }

    private void collectKeys(byte[] message) throws IOException {
        if (prefixes.size() > 1 && !prefixes.containsKey(peekTable(message))) {
            return;
        }
        ids.clear();
        database = table = null;
        try (JsonParser parser = JSON.createParser(message)) {
            parser.nextToken();
            readEnvelope(parser);
        }
        String prefix = prefixes.get(table);
        if ("shop".equals(database) && prefix != null) {
            String previous = null;
            for (String id : ids) {
                if (!id.equals(previous)) {
                    keys.add((prefix + id).getBytes(StandardCharsets.UTF_8));
                }
                previous = id;
            }
        }
    }

    private void readEnvelope(JsonParser parser) throws IOException {
        for (String name; (name = parser.nextFieldName()) != null; ) {
            parser.nextToken();
            switch (name) {
                case "payload", "source" -> readEnvelope(parser);
                case "before", "after", "data", "old" -> readRows(parser);
                case "db", "database" -> database = parser.getText();
                case "table" -> table = parser.getText();
                case "keys" -> {
                    for (String key; (key = parser.nextTextValue()) != null; ) {
                        keys.add(key.getBytes(StandardCharsets.UTF_8));
                    }
                }
                default -> parser.skipChildren();
            }
        }
    }

    private void readRows(JsonParser parser) throws IOException {
        if (parser.currentToken() == JsonToken.START_ARRAY) {
            while (parser.nextToken() != JsonToken.END_ARRAY) {
                readRows(parser);
            }
        } else if (parser.currentToken() == JsonToken.START_OBJECT) {
            for (String column; (column = parser.nextFieldName()) != null; ) {
                parser.nextToken();
                if (column.equals("id")) {
                    ids.add(parser.getText());
                } else {
                    parser.skipChildren();
                }
            }
        }
    }
}
