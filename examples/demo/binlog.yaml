# The shop of `make demo` and docker-compose.yml, with only MySQL and Redis. schema.sql has its tables.
redis:
  url: ${REDIS_URL}
mysql:
  url: ${MYSQL_URL}
http:
  listen: ${HTTP_LISTEN}

invalidate:
  binlog: true
  start_from: latest
  second_delete_after: 2s
  rules:
    - table: shop.products
      keys: ["product:{id}"]
