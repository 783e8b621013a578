package cachewarden.spring;

import java.util.Collection;
import org.aopalliance.intercept.MethodInterceptor;
import org.springframework.aop.framework.ProxyFactory;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;
import org.springframework.cache.interceptor.CacheAspectSupport;
import org.springframework.cache.interceptor.CacheResolver;

/**
 * In AspectJ mode a call shows only at its start, when Spring resolves its caches. Each annotation gets its own copy of
 * a cache there, since the time of that start is all that can guard a {@code @CachePut}.
 */
final class Weaving {
    private Weaving() {
    }

    static void attachTo(CacheAspectSupport aspect, BeanFactory beans) {
        if (aspect.getCacheResolver() == null) {
            aspect.afterSingletonsInstantiated(); // it chooses its default resolver there
        }
        aspect.setCacheResolver((CacheResolver) withCopies(aspect.getCacheResolver()));
        aspect.setBeanFactory((BeanFactory) withCopies(beans)); // for annotations that name a manager or resolver
    }

    private static Object withCopies(Object source) {
        if (source instanceof BeanFactory || source instanceof CacheManager || source instanceof CacheResolver) {
            ProxyFactory proxy = new ProxyFactory(source);
            proxy.addAdvice((MethodInterceptor) invocation -> withCopies(invocation.proceed()));
            return proxy.getProxy();
        }
        if (source instanceof Collection<?> caches) {
            return caches.stream().map(Weaving::withCopies).toList();
        }
        return source instanceof Cache cache ? LeasedCache.copyFor(null, cache) : source;
    }
}
