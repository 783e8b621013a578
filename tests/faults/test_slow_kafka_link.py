"""A link to Kafka on which one fetch takes longer than the pause that calls for a check."""

from stack import KafkaServer
from support.kafka_logs import meanwhile
from support.writes import Tally


def test_a_backlog_is_not_fetched_over_and_over(tmp_path, proxy, mysql, start_worker):
    kafka = KafkaServer(tmp_path / "kafka")
    link = proxy(kafka.port)
    kafka.properties["advertised.listeners"] = f"PLAINTEXT://127.0.0.1:{link.port}"
    with kafka:
        tally, topic = Tally(mysql), kafka.topic()
        worker = start_worker(tally.config(kafka, topics=[topic], properties={"session.timeout.ms": 60_000}))
        tally.produce(kafka, topic, 1)
        tally.wait_exact()
        before = worker.metric("kafka_interruptions_total")
        with meanwhile(worker, "frozen"):
            tally.produce(kafka, topic, 9, padding=100_000)
            link.delay(0.2)
        tally.wait_exact()
        # One for the freeze. Each of the others doubles the pause that is let pass, which starts at 250 ms.
        assert worker.metric("kafka_interruptions_total") - before <= 6

        before = worker.metric("kafka_interruptions_total")
        for _ in range(12):
            tally.produce(kafka, topic, 1)
            tally.wait_exact()
        assert worker.metric("kafka_interruptions_total") - before <= 4, "sparse messages are no pause"
        link.restore()
        worker.stop()
