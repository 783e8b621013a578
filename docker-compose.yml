# The shop of `make demo`, from the makers' images. For trying out only: the passwords are public,
# so the ports listen on loopback. See docs/install.md.
#
#   docker compose up                                      MySQL, Redis, and a worker that reads the binlog
#   docker compose --profile kafka up cachewarden-kafka    both halves, through Debezium and Kafka

x-check: &check
  interval: 3s
  timeout: 10s
  retries: 60

x-worker: &worker
  build: .
  restart: unless-stopped
  stop_grace_period: 35s
  healthcheck:
    <<: *check
    test: [CMD, curl, -fsS, "http://127.0.0.1:9464/readyz"]

x-environment: &environment
  REDIS_URL: redis://redis:6379/0
  MYSQL_URL: mysql://shop:demo@mysql:3306/shop
  HTTP_LISTEN: 0.0.0.0:9464

services:
  cachewarden:
    <<: *worker
    environment: *environment
    volumes:
      - ./examples/demo/binlog.yaml:/etc/cachewarden/cachewarden.yaml:ro
      - state:/var/lib/cachewarden
    ports: ["127.0.0.1:9464:9464"]
    depends_on:
      redis: {condition: service_healthy}
      mysql: {condition: service_healthy}

  cachewarden-kafka:
    <<: *worker
    profiles: [kafka]
    environment:
      <<: *environment
      KAFKA_BROKERS: kafka:19092
      WAL_DIR: /var/lib/cachewarden/wal
    volumes:
      - ./examples/demo/cachewarden.yaml:/etc/cachewarden/cachewarden.yaml:ro
      - wal:/var/lib/cachewarden
    ports: ["127.0.0.1:9465:9464"]
    depends_on:
      redis: {condition: service_healthy}
      mysql: {condition: service_healthy}
      create-connector: {condition: service_completed_successfully}

  kafka:
    profiles: [kafka]
    image: apache/kafka:4.1.0
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INTERNAL://:19092,HOST://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INTERNAL:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes: ["kafka:/var/lib/kafka/data"]
    ports: ["127.0.0.1:9092:9092"]
    healthcheck:
      <<: *check
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:19092"]

  create-topics:
    profiles: [kafka]
    image: apache/kafka:4.1.0
    command:
      - sh
      - -ec
      - >-
        for topic in cdc.shop.products cache.delete cache.write; do
        /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:19092 --create --if-not-exists --partitions 4 --topic $$topic;
        done
    depends_on:
      kafka: {condition: service_healthy}

  redis:
    image: redis:7
    ports: ["127.0.0.1:6379:6379"]
    healthcheck:
      <<: *check
      test: [CMD, redis-cli, ping]

  mysql:
    image: mysql:9
    command: [--server-id=1, --gtid-mode=ON, --enforce-gtid-consistency=ON]
    environment:
      MYSQL_RANDOM_ROOT_PASSWORD: "yes"
      MYSQL_DATABASE: shop
      MYSQL_USER: shop
      MYSQL_PASSWORD: demo
    volumes:
      - ./examples/demo/schema.sql:/docker-entrypoint-initdb.d/schema.sql:ro
      - ./examples/demo/binlog-grants.sql:/docker-entrypoint-initdb.d/binlog-grants.sql:ro
      - ./examples/demo/debezium-user.sql:/docker-entrypoint-initdb.d/debezium-user.sql:ro
      - mysql:/var/lib/mysql
    ports: ["127.0.0.1:3306:3306"]
    healthcheck:
      <<: *check
      # Over TCP, which stays closed while the image initialises its data.
      test: [CMD, mysql, -h127.0.0.1, -ushop, -pdemo, -e, "SELECT 1"]

  debezium:
    profiles: [kafka]
    image: quay.io/debezium/connect:3.7
    environment:
      BOOTSTRAP_SERVERS: kafka:19092
      GROUP_ID: debezium
      CONFIG_STORAGE_TOPIC: debezium.configs
      OFFSET_STORAGE_TOPIC: debezium.offsets
      STATUS_STORAGE_TOPIC: debezium.statuses
    healthcheck:
      <<: *check
      test: [CMD, curl, -fsS, "http://debezium:8083/connectors"]
    depends_on:
      mysql: {condition: service_healthy}
      create-topics: {condition: service_completed_successfully}

  create-connector:
    profiles: [kafka]
    image: quay.io/debezium/connect:3.7
    entrypoint: [curl, -fsS, --retry, "10", --retry-all-errors, -X, PUT, -H, "Content-Type: application/json"]
    command: [--data, "@/debezium.json", "http://debezium:8083/connectors/shop/config"]
    volumes: ["./examples/demo/debezium.json:/debezium.json:ro"]
    depends_on:
      debezium: {condition: service_healthy}

volumes:
  state: {}
  wal: {}
  kafka: {}
  mysql: {}
