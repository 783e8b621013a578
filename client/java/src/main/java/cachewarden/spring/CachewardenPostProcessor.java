package cachewarden.spring;

import java.lang.reflect.Modifier;
import java.util.function.Supplier;
import org.aopalliance.intercept.MethodInterceptor;
import org.springframework.aop.framework.ProxyFactory;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.beans.factory.config.BeanPostProcessor;
import org.springframework.cache.Cache;
import org.springframework.cache.interceptor.BeanFactoryCacheOperationSourceAdvisor;
import org.springframework.cache.interceptor.CacheInterceptor;
import org.springframework.core.PriorityOrdered;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.transaction.ConfigurableTransactionManager;
import org.springframework.util.function.SingletonSupplier;

/** Attaches to the application's beans. It has priority, because other post-processors can create the advisor. */
final class CachewardenPostProcessor implements BeanPostProcessor, PriorityOrdered {
    private final Supplier<Caches> caches;

    CachewardenPostProcessor(ObjectProvider<Caches> caches) {
        StockCache.requireKnownSpring();
        this.caches = SingletonSupplier.of(caches::getObject);
    }

    @Override
    public Object postProcessAfterInitialization(Object bean, String name) {
        if (bean instanceof RedisCacheManager manager) {
            return proxy(manager);
        }
        if (bean instanceof BeanFactoryCacheOperationSourceAdvisor advisor
                && advisor.getAdvice() instanceof CacheInterceptor interceptor) {
            advisor.setAdvice((MethodInterceptor) invocation -> CachedCall.intercept(interceptor, invocation));
        }
        if (bean instanceof ConfigurableTransactionManager transactions) {
            transactions.addListener(new TransactionAge());
        }
        return bean;
    }

    /** A subclass where there can be one, so that the manager can still be injected by its own type. */
    private Object proxy(RedisCacheManager manager) {
        ProxyFactory proxy = new ProxyFactory(manager);
        proxy.setProxyTargetClass(!Modifier.isFinal(manager.getClass().getModifiers()));
        proxy.addAdvice((MethodInterceptor) invocation -> {
            Object result = invocation.proceed();
            if (invocation.getMethod().getName().equals("resetCaches")) {
                manager.getCacheNames().forEach(name -> caches.get().onLeases(manager.getCache(name)).invalidate());
            }
            return result instanceof Cache cache ? Resolvers.forCurrentCall(caches.get().onLeases(cache)) : result;
        });
        return proxy.getProxy(manager.getClass().getClassLoader());
    }

    @Override
    public int getOrder() {
        return LOWEST_PRECEDENCE;
    }
}
