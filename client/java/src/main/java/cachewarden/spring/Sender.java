package cachewarden.spring;

import java.util.List;
import java.util.Map;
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

    /** All the writes are checked before the first is sent. */
    void sendWrites(List<Write> writes, Redis redis) {
        if (properties.writeTopic() != null) {
            kafka.send(properties.writeTopic(), writes.stream()
                    .map(write -> new KafkaSender.Message(write.kafkaKey(properties.database()), json(write.message())))
                    .toList());
            return;
        }
        Assert.state(properties.writeStream() != null, "set cachewarden.write-topic or write-stream to send writes");
        for (String message : writes.stream().map(write -> json(write.message())).toList()) {
            redis.call(connection -> connection.streamCommands().xAdd(
                    StreamRecords.rawBytes(Map.of(Redis.bytes("write"), Redis.bytes(message)))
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
