package driver;

import cachewarden.spring.Cachewarden;
import cachewarden.spring.CachewardenAutoConfiguration;
import cachewarden.spring.OutcomeUnknownException;
import cachewarden.spring.TypedCache;
import cachewarden.spring.Write;
import cachewarden.spring.WriteRefusedException;
import com.zaxxer.hikari.HikariDataSource;
import io.lettuce.core.resource.ClientResources;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.math.BigDecimal;
import java.net.URI;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.time.Duration;
import java.time.LocalDateTime;
import java.time.ZoneId;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Phaser;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Collectors;
import org.springframework.boot.json.JsonParserFactory;
import org.springframework.boot.json.JsonWriter;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.core.env.MapPropertySource;
import org.springframework.dao.DataAccessException;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.cache.RedisCacheWriter;
import org.springframework.data.redis.connection.RedisClusterConfiguration;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.RedisStandaloneConfiguration;
import org.springframework.data.redis.connection.jedis.JedisClientConfiguration;
import org.springframework.data.redis.connection.jedis.JedisConnectionFactory;
import org.springframework.data.redis.connection.lettuce.LettuceClientConfiguration;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.data.redis.serializer.RedisSerializationContext.SerializationPair;
import org.springframework.data.redis.serializer.RedisSerializer;
import org.springframework.jdbc.support.JdbcTransactionManager;
import org.springframework.kafka.core.DefaultKafkaProducerFactory;
import org.springframework.transaction.support.TransactionTemplate;

/** Puts the starter under the protocol cases, as tests/support/clients.py describes. Takes "lettuce" or "jedis". */
public final class Driver {
    private static final ClientResources LETTUCE = ClientResources.create();
    /** The starter's settings belong to a cache, so there is a cache for each combination that the cases use. */
    private static final List<Long> STALE_TIMES = List.of(0L, 60_000L, 600_000L);

    private final AnnotationConfigApplicationContext context = new AnnotationConfigApplicationContext();
    private final HikariDataSource database = new HikariDataSource();
    private final Cachewarden warden;

    /** Its text is its item in a Bloom filter. */
    private record Key(String name, String item, long ttlMs) {
        @Override
        public String toString() {
            return item;
        }
    }

    private record Json(Map<String, Object> members) {
        static Json parse(String text) {
            return new Json(JsonParserFactory.getJsonParser().parseMap(text));
        }

        @SuppressWarnings("unchecked")
        static Json of(Object map) {
            return new Json(map == null ? Map.of() : (Map<String, Object>) map);
        }

        Json at(String name) {
            return of(members.get(name));
        }

        String text(String name) {
            return members.getOrDefault(name, "").toString();
        }

        long number(String name, long fallback) {
            return ((Number) members.getOrDefault(name, fallback)).longValue();
        }

        List<?> list(String name) {
            return (List<?>) members.getOrDefault(name, List.of());
        }

        String[] texts(String name) {
            return list(name).stream().map(Object::toString).toArray(String[]::new);
        }
    }

    private static class Manager extends RedisCacheManager {
        Manager(RedisConnectionFactory factory) {
            super(RedisCacheWriter.nonLockingRedisCacheWriter(factory), RedisCacheConfiguration.defaultCacheConfig()
                    .serializeValuesWith(SerializationPair.fromSerializer(RedisSerializer.string()))
                    .entryTtl((key, value) -> Duration.ofMillis(((Key) key).ttlMs)));
        }

        @Override
        protected RedisCache createRedisCache(String name, RedisCacheConfiguration configuration) {
            return new RedisCache(name, getCacheWriter(), configuration) {
                @Override
                protected String createCacheKey(Object key) {
                    return ((Key) key).name;
                }
            };
        }
    }

    private Driver(Json request, boolean usesJedis) {
        Json settings = request.at("settings");
        Map<String, Object> properties = new HashMap<>();
        flatten("cachewarden", settings, properties);
        for (long stale : STALE_TIMES) {
            properties.put("cachewarden.caches.c" + stale + ".stale", stale);
            properties.put("cachewarden.caches.c" + stale + "products.stale", stale);
            properties.put("cachewarden.caches.c" + stale + "products.filter", "products");
        }
        context.getEnvironment().getPropertySources().addFirst(new MapPropertySource("test", properties));
        context.registerBean(RedisConnectionFactory.class, () -> factory(request, usesJedis));
        context.registerBean(RedisCacheManager.class, () -> new Manager(context.getBean(RedisConnectionFactory.class)));
        context.registerBean(DefaultKafkaProducerFactory.class, () -> new DefaultKafkaProducerFactory<>(
                Map.of("bootstrap.servers", settings.at("kafka").text("brokers"))));
        context.register(CachewardenAutoConfiguration.class);
        context.refresh();
        warden = context.getBean(Cachewarden.class);
        try (var connection = context.getBean(RedisConnectionFactory.class).getConnection()) {
            connection.ping(); // so that no case's first read pays for loading the driver's classes
        } catch (DataAccessException e) {
            System.err.println("Redis is down: " + e);
        }

        Json mysql = request.at("mysql");
        database.setJdbcUrl("jdbc:mysql://127.0.0.1:" + mysql.text("port") + "/" + mysql.text("database")
                + "?allowMultiQueries=true&allowPublicKeyRetrieval=true&sslMode=DISABLED");
        database.setUsername(mysql.text("user"));
        database.setPassword(mysql.text("password"));
        database.setMinimumIdle(0);
        database.setMaximumPoolSize(40);
    }

    private static void flatten(String prefix, Json settings, Map<String, Object> properties) {
        settings.members.forEach((name, value) -> {
            String property = prefix + "." + name.replace('_', '-');
            if (value instanceof Map) {
                flatten(property, Json.of(value), properties);
            } else {
                properties.put(property, value.toString());
            }
        });
    }

    private static RedisConnectionFactory factory(Json request, boolean usesJedis) {
        Json redis = request.at("settings").at("redis");
        URI url = URI.create(redis.text("url"));
        var cluster = new RedisClusterConfiguration(List.of(url.getHost() + ":" + url.getPort()));
        var server = new RedisStandaloneConfiguration(url.getHost(), url.getPort());
        boolean isCluster = request.text("cluster").equals("true");
        Duration timeout = Duration.ofMillis(redis.number("timeout", 5000));
        if (usesJedis) {
            var client = JedisClientConfiguration.builder().readTimeout(timeout).usePooling().build();
            return isCluster ? new JedisConnectionFactory(cluster, client) : new JedisConnectionFactory(server, client);
        }
        var client = LettuceClientConfiguration.builder().clientResources(LETTUCE).build();
        return new LettuceConnectionFactory(isCluster ? cluster : server, client);
    }

    private Map<String, Integer> repeat(String line) throws InterruptedException {
        Json request = Json.parse(line);
        Map<String, Integer> counts = new ConcurrentHashMap<>();
        var numbers = new AtomicInteger();
        var start = new Phaser((int) request.number("threads", 1));
        List<Thread> threads = new ArrayList<>();
        for (int i = 0; i < request.number("threads", 1); i++) {
            threads.add(new Thread(() -> {
                start.arriveAndAwaitAdvance();
                for (int round = 0; round < request.number("repeat", 1); round++) {
                    counts.merge(outcome(Json.parse(line.replace("$n", "" + numbers.incrementAndGet()))), 1,
                            Integer::sum);
                }
            }));
            threads.get(i).start();
        }
        for (Thread thread : threads) {
            thread.join();
        }
        return counts;
    }

    private String outcome(Json request) {
        try {
            return switch (request.text("call")) {
                case "fetch" -> fetch(request);
                case "fetch_many" -> fetchMany(request);
                case "invalidate" -> invalidate(request);
                case "send_samples" -> sendSamples();
                default -> send(request);
            };
        } catch (WriteRefusedException e) {
            return "refused (" + e.getMessage() + ")";
        } catch (OutcomeUnknownException e) {
            return "unknown (" + e.getMessage() + ")";
        } catch (RuntimeException e) {
            return "failed (" + e + ")";
        }
    }

    private TypedCache<Key, String> cache(Json request) {
        long stale = request.number("stale_ms", 0);
        if (!STALE_TIMES.contains(stale)) {
            throw new AssertionError("add " + stale + " to STALE_TIMES");
        }
        return warden.<Key, String>cache("c" + stale + request.text("filter")).tagged(request.texts("tags"));
    }

    private static Key key(Json request, String item) {
        return new Key(request.text("key").replace("$id", item), item, request.number("ttl_ms", 600_000));
    }

    private String fetch(Json request) {
        var hasLoaded = new AtomicBoolean();
        String value = cache(request).fetch(key(request, request.text("item")), key -> {
            String first = query(request.text("sql")).keySet().stream().findFirst().orElse(null);
            hasLoaded.set(true);
            return first;
        });
        String source = hasLoaded.get() ? "loader" : "cache";
        return value == null ? "absent " + source : "ok " + source + " " + value;
    }

    private String fetchMany(Json request) {
        List<Key> keys = request.list("ids").stream().map(id -> key(request, id.toString())).toList();
        Map<Key, String> values = cache(request).fetchAll(keys, wanted -> {
            String ids = wanted.stream().map(Key::item).collect(Collectors.joining(","));
            return query(request.text("sql").replace("$ids", ids)).entrySet().stream()
                    .collect(Collectors.toMap(row -> key(request, row.getKey()), Map.Entry::getValue));
        });
        return "ok " + keys.stream().map(key -> values.getOrDefault(key, "-")).collect(Collectors.joining(","));
    }

    private String invalidate(Json request) {
        for (Object element : request.list("entries")) {
            Json entry = Json.of(element);
            if (entry.list("tags").isEmpty()) {
                cache(entry).evict(key(entry, ""));
            } else {
                warden.invalidateTags(entry.texts("tags"));
            }
        }
        return "ok";
    }

    private static Write writeOf(Json message) {
        String table = message.text("table");
        Write write = switch (message.text("op")) {
            case "upsert" -> Write.upsert(table);
            case "update" -> Write.update(table);
            case "insert" -> Write.insert(table);
            case "delete" -> Write.delete(table);
            case "" -> Write.group(message.list("writes").stream().map(Json::of).map(Driver::writeOf).toList());
            default -> throw new IllegalArgumentException("no such op");
        };
        message.at("key").members.forEach(write::key);
        message.at("set").members.forEach(write::set);
        message.at("add").members.forEach((column, step) -> write.add(column, (Number) step));
        message.at("max").members.forEach(write::max);
        message.at("min").members.forEach(write::min);
        return write.id((String) message.members.get("id"));
    }

    private String send(Json request) {
        Write[] writes = request.list("messages").stream().map(text -> writeOf(Json.parse((String) text)))
                .map(write -> request.members.get("kafka_key") instanceof String key ? write.kafkaKey(key) : write)
                .toArray(Write[]::new);
        if (!request.members.containsKey("wait_ms")) {
            warden.send(writes);
            return "ok";
        }
        try (var pool = new HikariDataSource()) {
            database.copyStateTo(pool);
            pool.setAutoCommit(false); // the harder case: a snapshot that was kept would never show the write
            Runnable wait = () -> warden.sendAndWait(pool, Duration.ofMillis(request.number("wait_ms", 0)), writes);
            if (request.members.containsKey("in_transaction")) {
                new TransactionTemplate(new JdbcTransactionManager(pool)).executeWithoutResult(unused -> wait.run());
            } else {
                wait.run();
            }
        }
        return "ok";
    }

    /** What JSON requests can't express: Java's own types, and the calls that only this client has. */
    private String sendSamples() {
        var time = LocalDateTime.of(2027, 1, 31, 18, 30);
        warden.send(Write.upsert("samples").key("id", new byte[] {0, -1}).set("plain", time)
                .set("fine", time.withNano(250_000_000)).set("zoned", time.atZone(ZoneId.of("Europe/Paris")))
                .set("day", time.toLocalDate()).set("clock", time.toLocalTime()).set("weekday", time.getDayOfWeek())
                .set("exact", new BigDecimal("12345678901234567890.01")).add("total", new BigDecimal("1E+3")));
        warden.sendDelete("one", "two");
        warden.addToFilter("products", 43);
        return "ok";
    }

    /** The last result's first and last columns. */
    private Map<String, String> query(String sql) {
        Map<String, String> rows = new LinkedHashMap<>();
        try (var connection = database.getConnection(); var statement = connection.createStatement()) {
            for (boolean hasRows = statement.execute(sql); hasRows || statement.getUpdateCount() >= 0;
                    hasRows = statement.getMoreResults()) {
                if (hasRows) {
                    rows.clear();
                    for (ResultSet row = statement.getResultSet(); row.next();) {
                        rows.put(row.getString(1), row.getString(row.getMetaData().getColumnCount()));
                    }
                }
            }
        } catch (SQLException e) {
            throw new IllegalStateException(e);
        }
        return rows;
    }

    public static void main(String[] arguments) throws Exception {
        PrintStream answers = System.out;
        System.setOut(System.err);
        var requests = new BufferedReader(new InputStreamReader(System.in));
        Driver driver = null;
        for (String line = requests.readLine(); line != null; line = requests.readLine()) {
            Json request = Json.parse(line);
            Map<String, Integer> counts = Map.of("ok", 1);
            switch (request.text("call")) {
                case "open" -> driver = new Driver(request, arguments[0].equals("jedis"));
                case "close" -> {
                    driver.context.close();
                    driver.database.close();
                }
                default -> counts = driver.repeat(line);
            }
            answers.println(JsonWriter.standard().writeToString(counts));
        }
        System.exit(0);
    }
}
