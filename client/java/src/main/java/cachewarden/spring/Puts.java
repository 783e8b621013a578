package cachewarden.spring;

import java.util.Collection;
import java.util.List;
import org.springframework.aop.framework.AopProxyUtils;
import org.springframework.cache.Cache;
import org.springframework.cache.interceptor.CacheInterceptor;
import org.springframework.cache.interceptor.CacheOperation;
import org.springframework.cache.interceptor.CachePutOperation;
import org.springframework.util.ReflectionUtils;

/** A method's {@code @CachePut}s. Spring works out their keys only after the method, too late for a lease. */
final class Puts {
    private Puts() {
    }

    static List<CacheOperation> of(CacheInterceptor interceptor, CachedCall call) {
        Collection<CacheOperation> all = interceptor.getCacheOperationSource()
                .getCacheOperations(call.getMethod(), AopProxyUtils.ultimateTargetClass(call.getThis()));
        return all == null ? List.of() : all.stream().filter(CachePutOperation.class::isInstance).toList();
    }

    /** Leases each key that can be known before the method has run. */
    static void lease(CacheInterceptor interceptor, CachedCall call) {
        for (CacheOperation put : of(interceptor, call)) {
            Object context = ReflectionUtils.invokeMethod(StockCache.CONTEXT, interceptor, put, call.getMethod(),
                    call.getArguments(), call.getThis(), AopProxyUtils.ultimateTargetClass(call.getThis()));
            try {
                Object key = ReflectionUtils.invokeMethod(StockCache.CONTEXT_KEY, context, (Object) null);
                for (Object cache : (Collection<?>) ReflectionUtils.invokeMethod(StockCache.CONTEXT_CACHES, context)) {
                    LeasedCache leased = LeasedCache.within((Cache) cache);
                    if (leased != null && key != null) {
                        leased.beginPut(key, call);
                    }
                }
            } catch (RuntimeException e) {
                continue; // the key needs the result, or an id that the method will assign
            }
        }
    }
}
