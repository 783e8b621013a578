package cachewarden.spring;

import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.kafka.KafkaException;
import org.springframework.kafka.core.ProducerFactory;

/** A producer with the application's brokers and login, but the serializers and partitioner that the worker needs. */
final class KafkaSender {
    private final KafkaProducer<String, String> producer;
    private final Duration timeout;

    record Message(String key, String value) { }

    KafkaSender(BeanFactory beans, Duration timeout) {
        this.timeout = timeout;
        ProducerFactory<?, ?> factory = beans.getBean(ProducerFactory.class);
        Map<String, Object> settings = new HashMap<>(factory.getConfigurationProperties());
        settings.keySet().removeAll(List.of("client.id", "transactional.id", "interceptor.classes", "retries",
                "partitioner.class", "partitioner.ignore.keys", "max.in.flight.requests.per.connection"));
        settings.putAll(Map.of("acks", "all", "enable.idempotence", true, "max.block.ms", timeout.toMillis()));
        producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
    }

    void send(String topic, List<Message> messages) {
        long deadline = System.nanoTime() + timeout.toNanos();
        try {
            List<Future<?>> sent = new ArrayList<>();
            for (Message message : messages) {
                Future<?> acknowledgement = producer.send(new ProducerRecord<>(topic, message.key, message.value));
                // Without the topic's metadata, each further send would block for as long again.
                if (acknowledgement.isDone()) {
                    acknowledgement.get();
                }
                sent.add(acknowledgement);
            }
            for (Future<?> acknowledgement : sent) {
                acknowledgement.get(deadline - System.nanoTime(), TimeUnit.NANOSECONDS);
            }
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
            throw new KafkaException("interrupted while sending to " + topic, e);
        } catch (ExecutionException | TimeoutException e) {
            throw new KafkaException("Kafka has not acknowledged the messages to " + topic + "; some may arrive", e);
        }
    }

    void close() {
        producer.close(timeout);
    }
}
