package cachewarden.spring;

import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import javax.sql.DataSource;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.boot.json.JsonWriter;
import org.springframework.data.redis.connection.stream.StreamRecords;
import org.springframework.util.Assert;
import org.springframework.util.ClassUtils;

/** Sends the worker's messages, and waits until Kafka or Redis has them. */
final class Sender implements AutoCloseable {
    private final CachewardenProperties properties;
    private final KafkaSender kafka;

    Sender(CachewardenProperties properties, BeanFactory beans) {
        this.properties = properties;
        boolean needsKafka = properties.deleteTopic() != null || properties.writeTopic() != null;
        Assert.state(!needsKafka || ClassUtils.isPresent("org.springframework.kafka.core.ProducerFactory",
                getClass().getClassLoader()), "cachewarden.delete-topic and write-topic need Spring for Apache Kafka");
        kafka = needsKafka ? new KafkaSender(beans, properties.sendTimeout()) : null;
    }

    boolean sendsDeletes() {
        return properties.deleteTopic() != null;
    }

    void sendDelete(Map<String, List<String>> message) {
        Assert.state(sendsDeletes(), "set cachewarden.delete-topic to send a delete-cache message");
        kafka.send(properties.deleteTopic(), List.of(new KafkaSender.Message(null, json(message))));
    }

    void sendWrites(List<Write> writes, Redis redis) {
        send(messagesOf(writes), redis);
    }

    void sendWritesAndWait(List<Write> writes, Redis redis, DataSource database, Duration timeout) {
        List<KafkaSender.Message> messages = messagesOf(writes);
        var receipts = new Receipts(database, timeout);
        try {
            send(IntStream.range(0, messages.size()).mapToObj(i -> new KafkaSender.Message(messages.get(i).key(),
                    receipts.attach(i, messages.get(i).value()))).toList(), redis);
        } catch (RuntimeException e) {
            throw new OutcomeUnknownException("the messages may not have arrived", e);
        }
        receipts.await(messages.size());
    }

    /** All the writes are checked before the first is sent. */
    private List<KafkaSender.Message> messagesOf(List<Write> writes) {
        boolean needsKey = properties.writeTopic() != null;
        Assert.state(needsKey || properties.writeStream() != null,
                "set cachewarden.write-topic or write-stream to send writes");
        return writes.stream().map(write -> new KafkaSender.Message(
                needsKey ? write.recordKey(properties.database()) : null, json(write.message()))).toList();
    }

    private void send(List<KafkaSender.Message> messages, Redis redis) {
        if (properties.writeTopic() != null) {
            kafka.send(properties.writeTopic(), messages);
            return;
        }
        for (KafkaSender.Message message : messages) {
            redis.call(connection -> connection.streamCommands().xAdd(
                    StreamRecords.rawBytes(Map.of(Redis.bytes("write"), Redis.bytes(message.value())))
                            .withStreamKey(Redis.bytes(properties.writeStream()))));
        }
    }

    private static String json(Object message) {
        return JsonWriter.standard().writeToString(message);
    }

    @Override
    public void close() {
        if (kafka != null) {
            kafka.close();
        }
    }
}
