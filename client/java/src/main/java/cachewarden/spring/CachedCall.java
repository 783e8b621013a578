package cachewarden.spring;

import java.lang.reflect.AccessibleObject;
import java.lang.reflect.Method;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import org.aopalliance.intercept.MethodInvocation;
import org.springframework.cache.interceptor.CacheInterceptor;
import org.springframework.core.KotlinDetector;
import org.springframework.core.ReactiveAdapter;
import org.springframework.core.ReactiveAdapterRegistry;
import reactor.core.publisher.Flux;

/** A call through one of Spring's proxies. */
final class CachedCall extends Call implements MethodInvocation {
    /** Set while Spring's interceptor runs, but not the method: a put in its body is no part of the call. */
    private static final ThreadLocal<CachedCall> CURRENT = new ThreadLocal<>();

    private final CacheInterceptor interceptor;
    private final MethodInvocation invocation;

    private CachedCall(CacheInterceptor interceptor, MethodInvocation invocation) {
        this.interceptor = interceptor;
        this.invocation = invocation;
    }

    static Object intercept(CacheInterceptor interceptor, MethodInvocation invocation) throws Throwable {
        CachedCall outer = CURRENT.get();
        CachedCall call = new CachedCall(interceptor, invocation);
        CURRENT.set(call);
        boolean endsLater = false;
        try {
            Object result = interceptor.invoke(call);
            endsLater = result != null && call.isAsync();
            return endsLater ? call.endWith(result) : result;
        } finally {
            CURRENT.set(outer);
            if (!endsLater) {
                call.end();
            }
        }
    }

    static CachedCall current() {
        return CURRENT.get();
    }

    boolean isAsync() {
        return returnsFuture() || KotlinDetector.isSuspendingFunction(getMethod())
                || ReactiveAdapterRegistry.getSharedInstance().getAdapter(getMethod().getReturnType()) != null;
    }

    private boolean returnsFuture() {
        return CompletableFuture.class.isAssignableFrom(getMethod().getReturnType());
    }

    private Object endWith(Object result) {
        if (result instanceof CompletableFuture<?> future) {
            future.whenComplete((value, failure) -> end());
            awaited.complete(null);
            return future;
        }
        ReactiveAdapter adapter = ReactiveAdapterRegistry.getSharedInstance().getAdapter(result.getClass());
        if (adapter == null) {
            end();
            return result;
        }
        return Reactive.around(adapter, result, () -> awaited.complete(null), this::end);
    }

    @Override
    boolean hasEnd() {
        return true;
    }

    @Override
    boolean writes() {
        return !Puts.of(interceptor, this).isEmpty();
    }

    @Override
    public Object proceed() throws Throwable {
        CachedCall before = CURRENT.get();
        CURRENT.set(null);
        try {
            List<Miss> misses = misses();
            // An asynchronous method returns before its load, so the cap on loads has nothing to hold.
            boolean isLoad = !misses.isEmpty() && !isAsync();
            if ((returnsFuture() || !isAsync()) && !WritePath.isOnEventLoop()) {
                Puts.lease(interceptor, this);
            }
            snapshotTime = TransactionAge.snapshotTime();
            return isLoad ? load(misses) : invocation.proceed();
        } finally {
            CURRENT.set(before);
        }
    }

    private Object load(List<Miss> misses) throws Throwable {
        Miss first = misses.get(0);
        List<Read> reads = List.of(first.read());
        try {
            return first.path().run(reads, invocation::proceed);
        } catch (Throwable failure) {
            if (misses.size() == 1 && !writes() && first.path().standIn(reads, failure)) {
                Object old = first.read().value;
                return getMethod().getReturnType() == Optional.class ? Optional.ofNullable(old) : old;
            }
            misses.forEach(miss -> miss.path().fail(List.of(miss.read()), failure));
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

    /** A class of its own, because an application on Jedis may lack Reactor. */
    private static final class Reactive {
        static Object around(ReactiveAdapter adapter, Object result, Runnable first, Runnable last) {
            return adapter.fromPublisher(
                    Flux.from(adapter.toPublisher(result)).doFirst(first).doFinally(signal -> last.run()));
        }
    }
}
