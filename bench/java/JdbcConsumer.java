import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonToken;
import java.io.IOException;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.SQLException;
import java.sql.SQLIntegrityConstraintViolationException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.TopicPartition;

/**
 * Writes messages to MySQL in JDBC batches, which the driver rewrites into multi-row statements. At least once.
 *
 * <p>Each partition belongs to one connection. A connection that has enough waiting pauses its partitions, so it never
 * holds up the others.
 *
 * <p>With commits=each, the statement holds a group's writes and its COMMIT, so a message takes one round trip. A group
 * that is refused is rolled back and dropped.
 */
final class JdbcConsumer implements Runnable {
    private static final JsonFactory JSON = new JsonFactory();
    private static final long COMMIT_EVERY_NS = 1_000_000_000;
    private static final int LEAST_WAITING = 20_000;

    private final Map<String, String> settings;
    private final AtomicBoolean stopping;
    private final int batchSize;
    private final boolean commitsEach;
    private final Map<String, Integer> parameters = new HashMap<>();
    private final Map<TopicPartition, OffsetAndMetadata> finished = new ConcurrentHashMap<>();

    JdbcConsumer(Map<String, String> settings, AtomicBoolean stopping) {
        this.settings = settings;
        this.stopping = stopping;
        batchSize = Integer.parseInt(settings.get("batch"));
        commitsEach = "each".equals(settings.get("commits"));
        for (String column : settings.get("columns").split(",")) {
            parameters.put(column, parameters.size() + 1);
        }
    }

    @Override
    public void run() {
        try (KafkaConsumer<byte[], byte[]> consumer = Baselines.consumer(settings, batchSize)) {
            List<Writer> writers = new ArrayList<>();
            for (int i = Integer.parseInt(settings.get("connections")); i > 0; i--) {
                writers.add(new Writer());
            }
            writers.forEach(Thread::start);
            consumer.subscribe(List.of(settings.get("topic")));
            distribute(consumer, writers);
            for (Writer writer : writers) {
                writer.join();
            }
        } catch (SQLException | InterruptedException failure) {
            throw new IllegalStateException(failure);
        }
    }

    private void distribute(KafkaConsumer<byte[], byte[]> consumer, List<Writer> writers) {
        long committedNs = System.nanoTime();
        while (!stopping.get()) {
            ConsumerRecords<byte[], byte[]> records = consumer.poll(Duration.ofMillis(20));
            for (TopicPartition partition : consumer.assignment()) {
                Writer writer = writers.get(partition.partition() % writers.size());
                writer.add(records.records(partition));
                if (writer.waiting.get() >= Math.max(2 * batchSize, LEAST_WAITING)) {
                    consumer.pause(List.of(partition));
                } else {
                    consumer.resume(List.of(partition));
                }
            }
            if (System.nanoTime() - committedNs >= COMMIT_EVERY_NS) {
                consumer.commitAsync(new HashMap<>(finished), null);
                committedNs = System.nanoTime();
            }
        }
    }

    private final class Writer extends Thread {
        final AtomicInteger waiting = new AtomicInteger();
        private final LinkedBlockingQueue<List<ConsumerRecord<byte[], byte[]>>> queue = new LinkedBlockingQueue<>();
        private final Map<TopicPartition, OffsetAndMetadata> offsets = new HashMap<>();
        private final Connection connection =
                DriverManager.getConnection(settings.get("url") + "&allowMultiQueries=" + commitsEach);
        private final PreparedStatement statement = connection.prepareStatement(settings.get("statement"));
        private int rows;

        Writer() throws SQLException {
            connection.setAutoCommit(false);
        }

        void add(List<ConsumerRecord<byte[], byte[]>> records) {
            if (!records.isEmpty()) {
                waiting.addAndGet(records.size());
                queue.add(records);
            }
        }

        @Override
        public void run() {
            try (connection) {
                while (!stopping.get()) {
                    List<ConsumerRecord<byte[], byte[]>> records = queue.poll(rows > 0 ? 0 : 50, TimeUnit.MILLISECONDS);
                    if (records != null) {
                        write(records);
                    } else if (rows > 0) {
                        flush();
                    }
                }
            } catch (SQLException | IOException | InterruptedException failure) {
                throw new IllegalStateException(failure);
            }
        }

        private void write(List<ConsumerRecord<byte[], byte[]>> records) throws SQLException, IOException {
            for (ConsumerRecord<byte[], byte[]> record : records) {
                bind(record.value());
                if (commitsEach) {
                    commitGroup();
                } else {
                    statement.addBatch();
                }
                if (++rows == batchSize) {
                    flush();
                }
            }
            ConsumerRecord<byte[], byte[]> last = records.get(records.size() - 1);
            offsets.put(new TopicPartition(last.topic(), last.partition()), new OffsetAndMetadata(last.offset() + 1));
            waiting.addAndGet(-records.size());
        }

        private void commitGroup() throws SQLException {
            try {
                statement.execute();
            } catch (SQLIntegrityConstraintViolationException refusal) {
                connection.rollback();
            }
        }

        private void flush() throws SQLException {
            if (!commitsEach) {
                statement.executeBatch();
                connection.commit();
            }
            finished.putAll(offsets);
            rows = 0;
        }

        private void bind(byte[] message) throws SQLException, IOException {
            try (JsonParser parser = JSON.createParser(message)) {
                parser.nextToken();
                bindWrite(parser);
            }
        }

        private void bindWrite(JsonParser parser) throws SQLException, IOException {
            while (parser.nextFieldName() != null) {
                if (parser.nextToken() == JsonToken.START_OBJECT) {
                    bindColumns(parser);
                } else if (parser.currentToken() == JsonToken.START_ARRAY) {
                    while (parser.nextToken() == JsonToken.START_OBJECT) {
                        bindWrite(parser);
                    }
                }
            }
        }

        private void bindColumns(JsonParser parser) throws SQLException, IOException {
            for (String column; (column = parser.nextFieldName()) != null; ) {
                if (parser.nextToken() == JsonToken.VALUE_NUMBER_INT) {
                    statement.setLong(parameters.get(column), parser.getLongValue());
                } else {
                    statement.setString(parameters.get(column), parser.getText());
                }
            }
        }
    }
}
