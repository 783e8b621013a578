package cachewarden.spring;

import org.springframework.cache.interceptor.CacheAspectSupport;
import org.springframework.cache.interceptor.CachePutOperation;
import org.springframework.cache.interceptor.CacheResolver;

/** A call in AspectJ mode. It shows only at its start, when Spring resolves its caches. */
final class WovenCall extends Call {
    private final boolean writes;

    private WovenCall(boolean writes) {
        this.writes = writes;
        snapshotTime = TransactionAge.snapshotTime();
        awaited.complete(null);
    }

    static void attachTo(CacheAspectSupport aspect) {
        if (aspect.getCacheResolver() == null) {
            aspect.afterSingletonsInstantiated(); // it chooses its default resolver there
        }
        CacheResolver resolver = aspect.getCacheResolver();
        aspect.setCacheResolver(context -> {
            Call call = new WovenCall(context.getOperation() instanceof CachePutOperation);
            return resolver.resolveCaches(context).stream().map(cache -> LeasedCache.ownedBy(call, cache)).toList();
        });
    }

    @Override
    boolean writes() {
        return writes;
    }

    @Override
    boolean hasEnd() {
        return false;
    }
}
