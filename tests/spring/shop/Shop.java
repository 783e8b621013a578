package shop;

import io.micrometer.core.instrument.MeterRegistry;
import jakarta.servlet.Filter;
import java.io.Serializable;
import java.time.Duration;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Consumer;
import java.util.stream.IntStream;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.boot.autoconfigure.condition.ConditionalOnProperty;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;
import org.springframework.cache.annotation.CacheEvict;
import org.springframework.cache.annotation.CachePut;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.cache.interceptor.CacheResolver;
import org.springframework.context.annotation.AdviceMode;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.annotation.Profile;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.http.HttpStatus;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.stereotype.Service;
import org.springframework.transaction.annotation.Transactional;
import org.springframework.web.bind.annotation.ExceptionHandler;
import org.springframework.web.bind.annotation.RequestMapping;
import org.springframework.web.bind.annotation.ResponseStatus;
import org.springframework.web.bind.annotation.RestController;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/** An ordinary Spring Boot service, which knows nothing of cachewarden. It reads support/library.py's PriceTable. */
@SpringBootApplication
public class Shop {
    private static final Executor NEW_THREAD = task -> new Thread(task).start();

    public record Price(int cents) implements Serializable { }

    public static void main(String[] arguments) {
        SpringApplication.run(Shop.class, arguments);
    }

    @Bean
    @ConditionalOnProperty("shop.own-manager")
    RedisCacheManager cacheManager(RedisConnectionFactory factory) {
        return RedisCacheManager.builder(factory).transactionAware().enableStatistics().build();
    }

    @Bean
    @ConditionalOnProperty("shop.time-to-idle")
    RedisCacheConfiguration timeToIdle(@Value("${shop.time-to-idle}") Duration idle) {
        return RedisCacheConfiguration.defaultCacheConfig().entryTtl(idle).enableTimeToIdle();
    }

    @Bean
    CacheResolver fixedResolver(CacheManager manager) {
        List<Cache> caches = List.of(manager.getCache("price"));
        return context -> caches;
    }

    @Bean
    Filter requestCounter(MeterRegistry meters) {
        AtomicInteger active = meters.gauge("shop.requests", new AtomicInteger());
        return (request, response, chain) -> {
            active.incrementAndGet();
            try {
                chain.doFilter(request, response);
            } finally {
                active.decrementAndGet();
            }
        };
    }

    @Configuration
    @Profile("!woven")
    @EnableCaching
    static class Proxied { }

    @Configuration
    @Profile("woven")
    @EnableCaching(mode = AdviceMode.ASPECTJ)
    static class Woven { }

    @Service
    public static class Queries {
        private final JdbcTemplate sql;

        Queries(JdbcTemplate sql) {
            this.sql = sql;
        }

        public Price price(int id, boolean stalls) {
            return sql.queryForList("CALL price_of(" + id + ", 0, " + stalls + ")", Integer.class).stream()
                    .map(Price::new).findAny().orElse(null);
        }

        /** Unlike the procedure, this reads the transaction's snapshot. */
        public Price select(int id) {
            return new Price(sql.queryForObject("SELECT price FROM products WHERE id = ?", Integer.class, id));
        }

        public void update(int id, int cents) {
            sql.update("REPLACE INTO products VALUES (?, ?)", id, cents);
        }
    }

    @RestController
    public static class Prices {
        private final Queries queries;
        private final CacheManager caches;

        Prices(Queries queries, CacheManager caches) {
            this.queries = queries;
            this.caches = caches;
        }

        @RequestMapping("/plain")
        @Cacheable(cacheNames = "price", key = "#id")
        public Price plain(int id, boolean stalls) {
            return queries.price(id, stalls);
        }

        @Cacheable(cacheNames = "price", key = "#id")
        public Price selected(int id) {
            return queries.select(id);
        }

        @RequestMapping("/sync")
        @Cacheable(cacheNames = "price", key = "#id", sync = true)
        public Price sync(int id, boolean stalls) {
            return queries.price(id, stalls);
        }

        @RequestMapping("/future")
        @Cacheable(cacheNames = "price", key = "#id")
        public CompletableFuture<Price> future(int id, boolean stalls) {
            return CompletableFuture.supplyAsync(() -> queries.price(id, stalls), NEW_THREAD);
        }

        @RequestMapping("/mono")
        @Cacheable(cacheNames = "price", key = "#id", unless = "#id == 2")
        public Mono<Price> mono(int id, boolean stalls) {
            return Mono.fromFuture(() -> future(id, stalls));
        }

        @RequestMapping("/sync-mono")
        @Cacheable(cacheNames = "price", key = "#id", sync = true)
        public Mono<Price> syncMono(int id, boolean stalls) {
            return mono(id, stalls);
        }

        @Cacheable(cacheNames = "prices", key = "#id")
        public Flux<Price> flux(int id) {
            return mono(id, false).repeat(1);
        }

        @RequestMapping("/failing-future")
        @Cacheable(cacheNames = "price", key = "#id")
        public CompletableFuture<Price> failingFuture(int id) {
            return CompletableFuture.failedFuture(new IllegalArgumentException("no such product"));
        }

        @RequestMapping("/sync-future")
        @Cacheable(cacheNames = "price", key = "#id", sync = true)
        public CompletableFuture<Price> syncFuture(int id, boolean stalls) {
            return CompletableFuture.supplyAsync(() -> queries.price(id, stalls), NEW_THREAD);
        }

        @RequestMapping("/vetoed")
        @Cacheable(cacheNames = "price", key = "#id", unless = "true")
        public Price vetoed(int id, boolean stalls) {
            return queries.price(id, stalls);
        }

        @RequestMapping("/throwing")
        @Cacheable(cacheNames = "price", key = "#id")
        public Price throwing(int id) {
            throw new IllegalArgumentException("no such product");
        }

        @RequestMapping("/aging")
        @Cacheable(cacheNames = "agingPrice", key = "#id")
        public Optional<Price> aging(int id) {
            return Optional.ofNullable(queries.price(id, false));
        }

        @RequestMapping("/put")
        @CachePut(cacheNames = "price", key = "#id")
        public Price put(int id, int cents) {
            queries.update(id, cents);
            return new Price(cents);
        }

        @RequestMapping("/refresh")
        @CachePut(cacheNames = "price", key = "#id")
        public Price refresh(int id, boolean stalls) {
            return queries.price(id, stalls);
        }

        @RequestMapping("/refresh-by-result")
        @CachePut(cacheNames = "price", key = "#result.cents() / 100")
        public Price refreshByResult(int id, boolean stalls) {
            return queries.price(id, stalls);
        }

        @RequestMapping("/named")
        @Cacheable(cacheNames = "price", key = "#id", cacheManager = "cacheManager")
        public Price named(int id, boolean stalls) {
            return queries.price(id, stalls);
        }

        @RequestMapping("/resolved")
        @Cacheable(key = "#id", cacheResolver = "fixedResolver")
        public Price resolved(int id, boolean stalls) {
            return queries.price(id, stalls);
        }

        @RequestMapping("/resolved-future")
        @Cacheable(key = "#id", cacheResolver = "fixedResolver")
        public CompletableFuture<Price> resolvedFuture(int id, boolean stalls) {
            return CompletableFuture.supplyAsync(() -> queries.price(id, stalls), NEW_THREAD);
        }

        @RequestMapping("/refresh-named")
        @CachePut(cacheNames = "price", key = "#id", cacheManager = "cacheManager")
        public Price refreshNamed(int id, boolean stalls) {
            return queries.price(id, stalls);
        }

        @RequestMapping("/refresh-resolved")
        @CachePut(key = "#id", cacheResolver = "fixedResolver")
        public Price refreshResolved(int id, boolean stalls) {
            return queries.price(id, stalls);
        }

        @RequestMapping("/evict")
        @CacheEvict(cacheNames = "price", key = "#id")
        public void evict(int id) {
        }

        @RequestMapping("/clear")
        @CacheEvict(cacheNames = "price", allEntries = true)
        public void clear() {
        }

        @RequestMapping("/by-hand")
        public void byHand(int id, int cents) {
            if (caches.getCache("price").get(id) == null && cents > 0) {
                caches.getCache("price").put(id, new Price(cents));
            }
        }

        @RequestMapping("/store")
        public void store(String cache, int id, int cents) {
            caches.getCache(cache).put(id, new Price(cents));
        }

        /** Returns how many of the ids are missing. */
        @RequestMapping("/probe")
        public Price probe(String cache, int from, int count) {
            Cache probed = caches.getCache(cache);
            return new Price((int) IntStream.range(from, from + count).filter(id -> probed.get(id) == null).count());
        }

        @RequestMapping("/get-put")
        public Price getPut(int id, boolean stalls) {
            return readThrough(id, stalls, price -> caches.getCache("price").put(id, price));
        }

        @RequestMapping("/get-add")
        public Price getAdd(int id, boolean stalls) {
            return readThrough(id, stalls, price -> caches.getCache("price").putIfAbsent(id, price));
        }

        private Price readThrough(int id, boolean stalls, Consumer<Price> store) {
            Price price = caches.getCache("price").get(id, Price.class);
            if (price == null) {
                price = queries.price(id, stalls);
                store.accept(price);
            }
            return price;
        }

        @RequestMapping("/if-absent")
        public Object ifAbsent(int id, int cents) {
            var found = caches.getCache("price").putIfAbsent(id, new Price(cents));
            return found == null ? null : found.get();
        }

        @ExceptionHandler
        @ResponseStatus(HttpStatus.INTERNAL_SERVER_ERROR)
        public String failed(RuntimeException failure) {
            return failure.toString();
        }
    }

    @RestController
    public static class Orders {
        private final Queries queries;
        private final Prices prices;
        private final CacheManager caches;

        Orders(Queries queries, Prices prices, CacheManager caches) {
            this.caches = caches;
            this.queries = queries;
            this.prices = prices;
        }

        @RequestMapping("/nested")
        @Cacheable(cacheNames = "price", key = "#id")
        public Price nested(int id) {
            return prices.plain(id, false);
        }

        @RequestMapping("/nested-future")
        @Cacheable(cacheNames = "price", key = "#id", sync = true)
        public CompletableFuture<Price> nestedFuture(int id) {
            return prices.syncFuture(id, false);
        }

        @RequestMapping("/flux")
        public Mono<Price> total(int id) {
            prices.mono(id, false); // never subscribed to
            Mono<List<Price>> all = prices.flux(id).collectList();
            return all.map(list -> new Price(list.stream().mapToInt(Price::cents).sum()));
        }

        @RequestMapping("/transaction")
        @Transactional
        public void transaction(int id, String[] steps) {
            steps(id, steps);
        }

        /** Runs the steps on one thread. "stall" lets a test act between two of them. */
        @RequestMapping("/steps")
        public void steps(int id, String[] steps) {
            Cache cache = caches.getCache("price");
            for (int i = 0; i < steps.length; i++) {
                switch (steps[i]) {
                    case "get" -> cache.get(id);
                    case "their-get" -> CompletableFuture.runAsync(() -> cache.get(id), NEW_THREAD).join();
                    case "put" -> cache.put(id, new Price(i));
                    case "add" -> cache.putIfAbsent(id, new Price(i));
                    case "evict" -> cache.evictIfPresent(id);
                    case "clear" -> cache.invalidate();
                    case "clear-other" -> caches.getCache("other").invalidate();
                    case "flood" -> prices.probe("price", 1000, 110_000);
                    case "stall" -> queries.price(9, true);
                    default -> throw new IllegalArgumentException(steps[i]);
                }
            }
        }

        /** Its snapshot is older than its lease. */
        @RequestMapping("/late")
        @Transactional
        public Price late(int id) {
            queries.select(id);
            queries.price(9, true);
            return prices.selected(id);
        }

        @RequestMapping("/reprice")
        @Transactional
        public Price reprice(int id, int cents, boolean commits) {
            queries.update(id, cents);
            Price price = prices.plain(id, false);
            if (!commits) {
                throw new IllegalStateException("rolled back");
            }
            return price;
        }
    }
}
