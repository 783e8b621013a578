"""Real servers on loopback and free ports, for the demo, the tests and the benchmarks."""

from stack.binlog_readers import Canal, Maxwell
from stack.certificates import Certificates
from stack.debezium import Debezium
from stack.kafka_client import Kafka
from stack.kafka_server import KafkaServer
from stack.ports import free_port
from stack.proxy import Proxy
from stack.redis_server import RedisServer, redis_flavors, redis_settings
from stack.redis_topologies import RedisCluster, RedisSentinel, replication_cut
from stack.sql_client import Database, Sql
from stack.sql_server import SqlServer, default_flavor, quickest_flavor, sql_flavors
from stack.waiting import wait_rise, wait_until

__all__ = [
    "Canal",
    "Certificates",
    "Database",
    "Debezium",
    "Kafka",
    "KafkaServer",
    "Maxwell",
    "Proxy",
    "RedisCluster",
    "RedisSentinel",
    "RedisServer",
    "Sql",
    "SqlServer",
    "default_flavor",
    "free_port",
    "quickest_flavor",
    "redis_flavors",
    "redis_settings",
    "replication_cut",
    "sql_flavors",
    "wait_rise",
    "wait_until",
]
