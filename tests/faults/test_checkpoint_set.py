"""`checkpoint set` skips nothing unseen."""

from confluent_kafka import Producer

from support import wait_until
from support.kafka_logs import recreate
from support.writes import Tally, wait_stopped

STREAM = "writes:{a}"


def refusal(worker, source, position):
    before = worker.run("checkpoint", "list").stdout.count(str(position))
    told = worker.run("checkpoint", "set", source, position, expect=1).stderr
    assert "--unchecked" in told and worker.run("checkpoint", "list").stdout.count(str(position)) == before
    return told


def test_an_offset_that_kafka_cannot_confirm_is_refused(kafka, mysql, redis, new_worker):
    tally, topic = Tally(mysql), kafka.topic()
    source = f"kafka:{topic}:0"
    tally.produce(kafka, topic, 10)
    worker = new_worker(tally.config(kafka, topics=[topic]))
    without_kafka = new_worker(tally.config(streams=[STREAM], redis={"url": redis.url}))

    assert "ends at 10, so its next 15 messages would be skipped" in refusal(worker, source, 25)
    assert "no kafka section" in refusal(without_kafka, source, 5)
    assert worker.run("checkpoint", "list", "--json").json_lines() == []
    worker.run("checkpoint", "set", source, 25, "--unchecked")


def test_an_offset_after_aborted_messages_is_not_carried_into_another_log(kafka, mysql, new_worker):
    tally, kept, replaced = Tally(mysql), kafka.topic(), kafka.topic()
    producer = Producer(kafka.client_settings() | {"transactional.id": kafka.group})
    producer.init_transactions(90)
    producer.begin_transaction()
    for topic in (kept, replaced):
        tally.produce(kafka, topic, 2, lost=True)
        for message in tally.make(20, lost=True):
            producer.produce(topic, message)
    producer.flush(60)
    producer.abort_transaction(60)
    worker = new_worker(tally.config(kafka, topics=[kept, replaced]))
    for topic in (kept, replaced):
        wait_until(lambda topic=topic: kafka.end_offsets(topic) == {0: 23}, "the marker")
        worker.run("checkpoint", "set", f"kafka:{topic}:0", 23)
    recreate(kafka, replaced)
    tally.produce(kafka, replaced, 40, lost=True)
    tally.produce(kafka, kept, 10)
    worker.start()

    assert "checkpoint set" in wait_stopped(worker, f"kafka:{replaced}:0")
    tally.wait_exact()


def test_entries_that_a_move_would_skip_are_counted(redis, mysql, start_worker):
    def write(ids, **options):
        for number, message in zip(ids, tally.make(len(ids), **options), strict=True):
            redis.client.xadd(STREAM, {"write": message}, f"{number}-0")

    tally, source = Tally(mysql), f"stream:{STREAM}"
    worker = start_worker(tally.config(streams=[STREAM], redis={"url": redis.url}))
    write([10, 20, 30])
    tally.wait_exact()
    worker.stop()
    assert "ahead of Redis's clock" in refusal(worker, source, "9999999999999-0")
    write([40, 50], lost=True)
    assert "2 of the stream's entries up to that id would be skipped" in refusal(worker, source, "55-0")

    redis.client.flushall()
    write([5, 15, 25], lost=True)
    told = refusal(worker, source, "30-0")
    assert "3 of the stream's entries" in told and "may be unread" in told

    worker.run("checkpoint", "set", source, "30-0", "--unchecked")
    write([60, 70])
    worker.start()
    tally.wait_exact()
