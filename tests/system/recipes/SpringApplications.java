package recipes;

import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.context.annotation.Import;
import org.springframework.data.redis.core.RedisTemplate;
import org.springframework.data.redis.core.StringRedisTemplate;

/** Caches one row with Spring Boot's defaults. usage: cache|template REDIS_URL ID CATEGORY SLUG */
@EnableAutoConfiguration
@EnableCaching
@Import(SpringApplications.Products.class)
public class SpringApplications {
    public static class Products {
        @Cacheable("products")
        public String byId(long id) {
            return "value";
        }

        @Cacheable(cacheNames = "products", key = "'slug:' + #slug")
        public String bySlug(String slug) {
            return "value";
        }

        @Cacheable("inCategory")
        public String find(long categoryId, String slug) {
            return "value";
        }

        @Cacheable("pages")
        public String page(long categoryId, int page) {
            return "value";
        }

        @Cacheable("newest")
        public String newest() {
            return "value";
        }
    }

    @SuppressWarnings("unchecked")
    public static void main(String[] arguments) {
        long id = Long.parseLong(arguments[2]);
        long categoryId = Long.parseLong(arguments[3]);
        String slug = arguments[4];
        try (var context = SpringApplication.run(SpringApplications.class, "--spring.data.redis.url=" + arguments[1])) {
            if (arguments[0].equals("cache")) {
                Products products = context.getBean(Products.class);
                products.byId(id);
                products.bySlug(slug);
                products.find(categoryId, slug);
                products.page(categoryId, 1);
                products.newest();
            } else {
                context.getBean(StringRedisTemplate.class).opsForValue().set("price:" + id, "value");
                RedisTemplate<Object, Object> template = context.getBean("redisTemplate", RedisTemplate.class);
                template.opsForValue().set("product:" + id, "value");
                template.opsForValue().set(id, "value");
            }
        }
    }
}
