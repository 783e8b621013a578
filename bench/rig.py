"""The servers and contenders that workloads share. Each starts when it is first needed."""

import itertools
import os
import subprocess
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition

from bench.meter import PATIENCE_SECONDS, WrongResult, forget_peak_memory, poll, require
from bench.results import LARGE, PROGRAMS, SMALL, Figures, Runs
from stack import Database, Debezium, KafkaServer, RedisServer, SqlServer, wait_until
from stack.paths import installed
from stack.process import spawn
from support.binary import BINARY, write_config
from support.worker import Worker

PARTITIONS = 8
SMALL_SHARE = 5
# Sized for speed: in half the heap, the JDBC consumer stops for full collections.
JVM_OPTIONS = ["-Xmx512m", "-XX:NewRatio=1", "-XX:+UseParallelGC"]
JVM_OPTIONS += ["-XX:-UsePerfData", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]

Message = tuple[int, bytes | None, bytes]  # partition, key, value


class Rig:
    def __init__(
        self,
        directory: Path,
        cleanup: ExitStack,
        scale: float,
        rounds: int,
        with_connect: bool,
        contender: str | None = None,
    ) -> None:
        self.directory = directory
        self.cleanup = cleanup
        self.scale = scale
        self.rounds = rounds
        self.with_connect = with_connect
        self._contender = contender
        self.numbers = itertools.count(1)
        self._jvm: subprocess.Popen[str] | None = None

    def scaled(self, count: int, least: int = 1000) -> int:
        return max(round(count * self.scale), least)

    def wants(self, contender: str) -> bool:
        return self._contender is None or self._contender.lower() == contender.lower()

    def new_name(self, stem: str) -> str:
        return f"{stem}{next(self.numbers)}"

    @contextmanager
    def new_kafka(self, properties: Mapping[str, object] | None = None) -> Iterator[KafkaServer]:
        # The delay lets consumers that start together join in one rebalance.
        properties = {"group.initial.rebalance.delay.ms": 200, **(properties or {})}
        with KafkaServer(self.directory / self.new_name("kafka"), properties=properties, full_speed=True) as server:
            # The first commit makes the broker set up its group coordinator, which no contender should wait for.
            offsets = [TopicPartition(server.create_topic("first"), 0, 0)]
            with closing(Consumer(server.client_settings() | {"group.id": "first"})) as consumer:
                commit = partial(consumer.commit, offsets=offsets, asynchronous=False)
                wait_until(commit, "the group coordinator", ignoring=(KafkaException,))
            yield server

    @cached_property
    def kafka(self) -> KafkaServer:
        return self.cleanup.enter_context(self.new_kafka())

    @cached_property
    def redis(self) -> RedisServer:
        return self.cleanup.enter_context(RedisServer(self.directory / "redis"))

    @cached_property
    def mysql(self) -> SqlServer:
        return self.cleanup.enter_context(SqlServer(self.directory / "mysql", full_speed=True))

    @cached_property
    def shop(self) -> Database:
        return self.mysql.database("shop")

    @cached_property
    def debezium(self) -> Debezium:
        """With no connector yet. One JVM runs them all in turn, so that later ones find the code compiled."""
        directory = self.directory / "debezium"
        server = Debezium(directory, kafka=self.kafka, database=self.shop, connectors={}, full_speed=True)
        return self.cleanup.enter_context(server)

    def new_topic(self, partitions: int = PARTITIONS) -> str:
        return self.kafka.topic(partitions=partitions)

    def backlog(self, messages: Iterable[Message], partitions: int = PARTITIONS, compression: str = "none") -> str:
        """A new topic with these messages, in batches of 64 KB before compression."""
        topic = self.new_topic(partitions)
        batches = {"batch.size": 64 << 10, "linger.ms": 100, "compression.type": compression}
        producer = Producer(self.kafka.client_settings() | batches | {"enable.idempotence": True})
        count = 0
        for partition, key, value in messages:
            count += 1
            while True:
                try:
                    producer.produce(topic, value, key, partition)
                    break
                except BufferError:
                    producer.poll(0.01)
        producer.flush(PATIENCE_SECONDS)
        require(self.length(topic), count, f"messages in {topic}")
        os.sync()  # or the disk would still be busy with them during the first run
        return topic

    def length(self, topic: str) -> int:
        return sum(self.kafka.end_offsets(topic).values())

    def drop_topics(self) -> None:
        if "kafka" in vars(self):
            self.kafka.delete_own_topics()

    def wait_joined(self, group: str, pid: int) -> None:
        """Waits until the broker has given the group's members their partitions."""

        def joined() -> bool:
            try:
                members = self.kafka.admin.describe_consumer_groups([group])[group].result().members
            except KafkaException:
                return False
            return any(member.assignment.topic_partitions for member in members)

        poll(joined, f"the group {group} formed", pid)

    def kafka_settings(self, group: str) -> dict[str, Any]:
        return {"kafka": {"brokers": self.kafka.brokers, "group": group}}

    @contextmanager
    def worker(self, config: Mapping[str, Any]) -> Iterator[Worker]:
        """`cachewarden run`, just started."""
        with closing(Worker(config, self.directory / self.new_name("worker"))) as worker:
            try:
                yield worker.start(wait=False)
            except Exception as failure:
                failure.add_note(f"cachewarden's log:\n{worker.log[-2000:]}")
                raise

    @contextmanager
    def java(self, **settings: object) -> Iterator[int]:
        """Runs a baseline of bench/java/, and yields the id of the JVM, which lasts from run to run."""
        if self._jvm is None or self._jvm.poll() is not None:
            classes = f"{PROGRAMS / 'classes'}:{installed('java/bench', 'bench')}/*"
            command = ["java", *JVM_OPTIONS, "-cp", classes, "Baselines"]
            environment = os.environ | {"MALLOC_ARENA_MAX": "2"}  # or each run's new threads would add to its memory
            self._jvm = spawn(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment)
        jvm = self._jvm
        assert jvm.stdin and jvm.stdout
        forget_peak_memory(jvm.pid)
        settings["brokers"] = self.kafka.brokers
        print(*(f"{name}={value}" for name, value in settings.items()), sep="\t", file=jvm.stdin, flush=True)
        try:
            yield jvm.pid
        except BaseException:
            self.end_java()
            raise
        print("stop", file=jvm.stdin, flush=True)
        require(jvm.stdout.readline(), "stopped\n", "the Java baseline's last word")

    def end_java(self) -> None:
        """The next baseline gets a new JVM, with no heap or compiler profile left from another workload."""
        if self._jvm:
            self._jvm.kill()
            self._jvm.communicate()
            self._jvm = None

    def command(self, config: Mapping[str, Any], *arguments: str, stdin: Path = Path(os.devnull)) -> Path:
        """Runs a command of cachewarden to its end, and returns the file that holds its output."""
        output = self.directory / "command.out"
        command: list[str | Path] = [BINARY, *arguments, "-c", write_config(self.directory / "command.yaml", config)]
        with stdin.open("rb") as source, output.open("wb") as sink:
            child = spawn(command, stdin=source, stdout=sink, stderr=subprocess.PIPE, text=True)
            complaints = child.communicate(timeout=PATIENCE_SECONDS)[1]
        if child.returncode != 0:
            raise WrongResult(f"{' '.join(arguments)} ended with status {child.returncode}:\n{complaints[-2000:]}")
        return output

    def interleave(
        self, contenders: Mapping[str, Callable[[], Figures]], rounds: int | None = None, rotate: bool = True
    ) -> Runs:
        """The contenders take turns, so that a change in the machine's speed falls on all alike.

        With `rotate`, each round has a different one first.
        """
        order = deque(filter(self.wants, contenders))
        if not order:
            raise LookupError(f"no contender is called {self._contender}; choose from {', '.join(contenders)}")
        runs: Runs = {name: [] for name in order}
        for _ in range(rounds or self.rounds):
            for name in order:
                runs[name].append(contenders[name]())
            order.rotate(-rotate)
        return runs

    @property
    def side_rounds(self) -> int:
        """For the workloads that have no baseline."""
        return -(-self.rounds // 3)

    def small_and_large(
        self, count: int, prepare: Callable[[int], Callable[[], Figures]], share: int = SMALL_SHARE
    ) -> Runs:
        """`prepare` takes a size and returns the function that makes one run of it."""
        large = self.scaled(count, least=share * 1000)
        return self.interleave({SMALL: prepare(large // share), LARGE: prepare(large)}, self.side_rounds)


@dataclass(frozen=True)
class Workload:
    """`judge` names the function of targets.py that reads the runs."""

    name: str
    title: str
    judge: str
    run: Callable[[Rig], Runs]
