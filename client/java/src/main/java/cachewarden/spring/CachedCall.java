package cachewarden.spring;

import java.lang.reflect.AccessibleObject;
import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Optional;
import org.aopalliance.intercept.MethodInvocation;
import org.springframework.aop.framework.AopProxyUtils;
import org.springframework.cache.interceptor.CacheInterceptor;
import org.springframework.cache.interceptor.CachePutOperation;

/**
 * One call of a method with cache annotations. For a plain {@code @Cacheable}, Spring calls get, the method and put,
 * and tells the cache nothing if the method throws or {@code unless} vetoes. So the call owns the leases: only its own
 * put can use them, and its end releases the rest.
 */
final class CachedCall implements MethodInvocation {
    /** Set while Spring's interceptor runs, but not the method: a put in its body is no part of the call. */
    private static final ThreadLocal<CachedCall> CURRENT = new ThreadLocal<>();

    private final CacheInterceptor interceptor;
    private final MethodInvocation invocation;
    private final List<Miss> misses = new ArrayList<>();

    record Miss(ReadPath path, Read read) { }

    private CachedCall(CacheInterceptor interceptor, MethodInvocation invocation) {
        this.interceptor = interceptor;
        this.invocation = invocation;
    }

    static Object intercept(CacheInterceptor interceptor, MethodInvocation invocation) throws Throwable {
        CachedCall outer = CURRENT.get();
        CachedCall call = new CachedCall(interceptor, invocation);
        CURRENT.set(call);
        try {
            return interceptor.invoke(call);
        } finally {
            CURRENT.set(outer);
            call.misses.forEach(miss -> miss.path.finish(List.of(miss.read)));
        }
    }

    static CachedCall current() {
        return CURRENT.get();
    }

    void add(ReadPath path, Read read) {
        misses.add(new Miss(path, read));
    }

    /** The read that missed this key, or null. The caller must finish it. */
    Read take(ReadPath path, byte[] redisKey) {
        for (int i = 0; i < misses.size(); i++) {
            if (misses.get(i).path == path && Arrays.equals(misses.get(i).read.redisKey, redisKey)) {
                return misses.remove(i).read;
            }
        }
        return null;
    }

    /** Whether the method has a {@code @CachePut} too, and so may be a write. */
    boolean writes() {
        return interceptor.getCacheOperationSource()
                .getCacheOperations(getMethod(), AopProxyUtils.ultimateTargetClass(getThis()))
                .stream().anyMatch(CachePutOperation.class::isInstance);
    }

    @Override
    public Object proceed() throws Throwable {
        CachedCall before = CURRENT.get();
        CURRENT.set(null);
        try {
            return misses.isEmpty() ? invocation.proceed() : load(misses.get(0));
        } finally {
            CURRENT.set(before);
        }
    }

    private Object load(Miss first) throws Throwable {
        List<Read> reads = List.of(first.read);
        try {
            return first.path.run(reads, invocation::proceed);
        } catch (Throwable failure) {
            if (misses.size() == 1 && !writes() && first.path.standIn(reads, failure)) {
                Object old = first.read.value;
                return getMethod().getReturnType() == Optional.class ? Optional.ofNullable(old) : old;
            }
            misses.forEach(miss -> miss.path.fail(List.of(miss.read), failure));
            throw failure;
        }
    }

    @Override
    public Method getMethod() {
        return invocation.getMethod();
    }

    @Override
    public Object[] getArguments() {
        return invocation.getArguments();
    }

    @Override
    public Object getThis() {
        return invocation.getThis();
    }

    @Override
    public AccessibleObject getStaticPart() {
        return invocation.getStaticPart();
    }
}
