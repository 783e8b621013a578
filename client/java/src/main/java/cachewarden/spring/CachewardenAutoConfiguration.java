package cachewarden.spring;

import io.micrometer.core.instrument.MeterRegistry;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.beans.factory.SmartInitializingSingleton;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnProperty;
import org.springframework.boot.context.properties.EnableConfigurationProperties;
import org.springframework.cache.CacheManager;
import org.springframework.cache.interceptor.CacheAspectSupport;
import org.springframework.context.annotation.Bean;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.connection.RedisConnectionFactory;

/** Puts the caches of every RedisCacheManager bean on leases, whether Boot or the application has defined it. */
@AutoConfiguration
@ConditionalOnClass(RedisCacheManager.class)
@ConditionalOnProperty(name = "cachewarden.enabled", matchIfMissing = true)
@EnableConfigurationProperties(CachewardenProperties.class)
public class CachewardenAutoConfiguration {
    @Bean
    static CachewardenPostProcessor cachewardenPostProcessor(ObjectProvider<Caches> caches) {
        return new CachewardenPostProcessor(caches);
    }

    @Bean
    Sender cachewardenSender(CachewardenProperties properties, BeanFactory beans) {
        return new Sender(properties, beans);
    }

    @Bean
    Caches cachewardenCaches(CachewardenProperties properties, Sender sender) {
        return new Caches(properties, sender);
    }

    @Bean
    SmartInitializingSingleton cachewardenMetrics(Caches caches, ObjectProvider<MeterRegistry> registry) {
        return () -> registry.ifUnique(caches::reportTo);
    }

    @Bean
    SmartInitializingSingleton cachewardenResolvers(ObjectProvider<CacheAspectSupport> aspects, BeanFactory beans) {
        return () -> aspects.forEach(aspect -> Resolvers.attachTo(aspect, beans));
    }

    @Bean
    Cachewarden cachewarden(Caches caches, Sender sender, ObjectProvider<CacheManager> manager,
            ObjectProvider<RedisConnectionFactory> factory) {
        return new Cachewarden(caches, sender, manager, factory);
    }
}
