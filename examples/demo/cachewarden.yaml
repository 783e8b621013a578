# The shop of `make demo` and docker-compose.yml, with Kafka and both halves. schema.sql has its tables.
kafka:
  brokers: ${KAFKA_BROKERS}
  group: shop
redis:
  url: ${REDIS_URL}
mysql:
  url: ${MYSQL_URL}
http:
  listen: ${HTTP_LISTEN}

invalidate:
  change_topics: [cdc.shop.products, '^(__debezium-heartbeat\.)?cdc$']
  message_topics: [cache.delete]
  second_delete_after: 2s
  rules:
    - table: shop.products
      keys: ["product:{id}"]

write_behind:
  topics: [cache.write]
  wal_dir: ${WAL_DIR}
  tables:
    - table: shop.page_views
