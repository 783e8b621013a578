import cachewarden.spring.Cachewarden;
import cachewarden.spring.CachewardenAutoConfiguration;
import cachewarden.spring.TypedCache;
import java.io.Serializable;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.IntPredicate;
import java.util.stream.IntStream;
import org.redisson.Redisson;
import org.redisson.api.RLocalCachedMap;
import org.redisson.api.options.LocalCachedMapOptions;
import org.redisson.config.Config;
import org.springframework.boot.json.JsonWriter;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.core.env.MapPropertySource;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;

/** Times cache hits on one thread, and prints a line of JSON for each round. Takes Redis's port, calls and rounds. */
public final class SpringHits {
    private static final int KEYS = 100;

    public record Product(int id, String name, String description, long cents) implements Serializable { }

    @EnableCaching
    public static class Products {
        private static int loads;

        @Cacheable("product")
        public Product find(int id) {
            return load(id);
        }

        static Product load(int id) {
            loads++;
            return new Product(id, "Product " + id, "x".repeat(200), 100L * id);
        }
    }

    private static AnnotationConfigApplicationContext application(int port, Map<String, Object> properties) {
        var context = new AnnotationConfigApplicationContext();
        context.getEnvironment().getPropertySources().addFirst(new MapPropertySource("bench", properties));
        context.registerBean(RedisConnectionFactory.class, () -> new LettuceConnectionFactory("127.0.0.1", port));
        context.registerBean(RedisCacheManager.class,
                () -> RedisCacheManager.create(context.getBean(RedisConnectionFactory.class)));
        context.register(Products.class, CachewardenAutoConfiguration.class);
        context.refresh();
        return context;
    }

    private static IntPredicate annotated(AnnotationConfigApplicationContext context) {
        Products products = context.getBean(Products.class);
        return id -> products.find(id).id == id;
    }

    private static Map<String, Object> measure(IntPredicate read, int calls) {
        long[] times = new long[calls];
        long start = System.nanoTime();
        long before = start;
        for (int i = 0; i < calls; i++) {
            if (!read.test(i % KEYS)) {
                throw new IllegalStateException("a read gave the wrong product");
            }
            long now = System.nanoTime();
            times[i] = now - before;
            before = now;
        }
        Arrays.sort(times);
        return Map.of("per_second", calls * 1e9 / (before - start), "p50_us", times[calls / 2] / 1e3,
                "p99_us", times[calls / 100 * 99] / 1e3);
    }

    public static void main(String[] arguments) {
        int port = Integer.parseInt(arguments[0]);
        int calls = Integer.parseInt(arguments[1]);
        var leased = application(port, Map.of());
        var local = application(port, Map.of("cachewarden.local-cache.size", "16MB"));
        TypedCache<Integer, Product> inRedis = leased.getBean(Cachewarden.class).cache("product");
        TypedCache<Integer, Product> inProcess = local.getBean(Cachewarden.class).cache("product");
        var config = new Config();
        config.useSingleServer().setAddress("redis://127.0.0.1:" + port);
        RLocalCachedMap<Integer, Product> redisson = Redisson.create(config)
                .getLocalCachedMap(LocalCachedMapOptions.<Integer, Product>name("redisson").cacheSize(10_000)
                        .cacheProvider(LocalCachedMapOptions.CacheProvider.CAFFEINE));
        List<Integer> ids = IntStream.range(0, KEYS).boxed().toList();
        ids.forEach(id -> redisson.put(id, inRedis.fetch(id, Products::load)));

        IntPredicate stock = annotated(application(port, Map.of("cachewarden.enabled", "false")));
        IntPredicate remote = annotated(leased);
        IntPredicate near = annotated(local);
        for (int round = -2; round < Integer.parseInt(arguments[2]); round++) {
            Map<String, Object> figures = new LinkedHashMap<>();
            figures.put("stock", measure(stock, calls));
            figures.put("redis", measure(remote, calls));
            figures.put("local", measure(near, 20 * calls));
            figures.put("fetch_local", measure(id -> inProcess.fetch(id, Products::load).id == id, 20 * calls));
            figures.put("redisson", measure(id -> redisson.get(id).id == id, 20 * calls));
            figures.put("fetch_all", measure(id -> inRedis.fetchAll(ids, none -> Map.of()).size() == KEYS, calls / 10));
            // The rounds below 0 let the JIT compile.
            if (round >= 0) {
                System.out.println("figures " + JsonWriter.standard().writeToString(figures));
            }
        }
        System.exit(Products.loads == KEYS ? 0 : 1);
    }
}
