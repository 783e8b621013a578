package cachewarden.spring;

import java.util.Collection;
import org.aopalliance.intercept.MethodInterceptor;
import org.springframework.aop.framework.ProxyFactory;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;
import org.springframework.cache.interceptor.CacheAspectSupport;
import org.springframework.cache.interceptor.CacheInterceptor;
import org.springframework.cache.interceptor.CacheResolver;
import org.springframework.cache.interceptor.SimpleCacheResolver;

/**
 * Gives a call that no thread-local can follow its own copies of its caches, however Spring resolves them. That is an
 * asynchronous call, or any in AspectJ mode, which shows only at this moment.
 */
record Resolvers(boolean isWoven) {
    static void attachTo(CacheAspectSupport aspect, BeanFactory beans) {
        Resolvers resolvers = new Resolvers(!(aspect instanceof CacheInterceptor));
        if (aspect.getCacheResolver() == null) {
            aspect.afterSingletonsInstantiated(); // it chooses its default resolver there
        }
        aspect.setCacheResolver((CacheResolver) resolvers.withCopies(aspect.getCacheResolver()));
        aspect.setBeanFactory((BeanFactory) resolvers.withCopies(beans)); // for annotations that name their own
    }

    static Cache forCurrentCall(Cache cache) {
        CachedCall call = CachedCall.current();
        return call != null && call.isAsync() ? LeasedCache.copyFor(call, cache) : cache;
    }

    private Object withCopies(Object source) {
        // The managers' own proxy serves asynchronous calls, which spares the usual hit a second proxy.
        boolean isManager = source instanceof CacheManager || source instanceof SimpleCacheResolver;
        if (isManager ? isWoven : source instanceof BeanFactory || source instanceof CacheResolver) {
            ProxyFactory proxy = new ProxyFactory(source);
            proxy.addAdvice((MethodInterceptor) invocation -> withCopies(invocation.proceed()));
            return proxy.getProxy();
        }
        if (source instanceof Cache cache) {
            return isWoven ? LeasedCache.copyFor(null, cache) : forCurrentCall(cache);
        }
        return source instanceof Collection<?> caches ? caches.stream().map(this::withCopies).toList() : source;
    }
}
