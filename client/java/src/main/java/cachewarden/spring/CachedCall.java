package cachewarden.spring;

import java.lang.reflect.AccessibleObject;
import java.lang.reflect.Method;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashSet;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import org.aopalliance.intercept.MethodInvocation;
import org.springframework.cache.interceptor.CacheInterceptor;
import org.springframework.core.KotlinDetector;
import org.springframework.core.ReactiveAdapter;
import org.springframework.core.ReactiveAdapterRegistry;
import reactor.core.publisher.Flux;

/**
 * A call through one of Spring's proxies. For a plain {@code @Cacheable}, Spring calls get, the method and put, and
 * tells the cache nothing if the method throws or {@code unless} vetoes. So the call owns the leases: only its own put
 * can use them, and its end releases the rest.
 */
final class CachedCall implements MethodInvocation {
    /** Set while Spring's interceptor runs, but not the method: a put in its body is no part of the call. */
    private static final ThreadLocal<CachedCall> CURRENT = new ThreadLocal<>();

    /** The keys stored so far. With both {@code @Cacheable} and {@code @CachePut}, Spring puts a key twice. */
    final Set<ByteBuffer> filled = new HashSet<>();
    /** Completes once the result is wanted. A Mono that no one subscribes to must take no lease. */
    final CompletableFuture<Void> awaited = new CompletableFuture<>();
    /** When the method or its transaction began. */
    volatile long snapshotTime;

    private final CacheInterceptor interceptor;
    private final MethodInvocation invocation;
    private final List<Miss> misses = new ArrayList<>();
    private final CompletableFuture<Void> ended = new CompletableFuture<>();
    private volatile LoadRejectedException rejection;

    record Miss(ReadPath path, WritePath writes, Read read) {
        void finish() {
            writes.offEventLoop(() -> path.finish(List.of(read)));
        }
    }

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

    void add(Miss miss) {
        synchronized (this) {
            if (!ended.isDone()) {
                misses.add(miss);
                return;
            }
        }
        miss.finish();
    }

    private synchronized List<Miss> misses() {
        return List.copyOf(misses);
    }

    /** The one read that awaits this key's put, or none. The caller must finish it. */
    synchronized List<Read> take(ReadPath path, byte[] redisKey) {
        for (int i = 0; i < misses.size(); i++) {
            if (misses.get(i).path == path && Arrays.equals(misses.get(i).read.redisKey, redisKey)) {
                return List.of(misses.remove(i).read);
            }
        }
        return List.of();
    }

    /** For an asynchronous method. A refusal waits for {@link #proceed}, past any lenient CacheErrorHandler. */
    void takeTurn(LoadGate gate) {
        try {
            CompletableFuture<Void> turn = gate.hold(ReadPath.LONGEST_LEASE);
            ended.thenRun(() -> turn.complete(null));
        } catch (LoadRejectedException e) {
            rejection = e;
        }
    }

    private void end() {
        List<Miss> left;
        synchronized (this) {
            ended.complete(null);
            left = misses();
            misses.clear();
        }
        left.forEach(Miss::finish);
    }

    /** Whether the method has a {@code @CachePut}, and so may be a write. */
    boolean writes() {
        return !Puts.of(interceptor, this).isEmpty();
    }

    @Override
    public Object proceed() throws Throwable {
        CachedCall before = CURRENT.get();
        CURRENT.set(null);
        try {
            List<Miss> missed = misses();
            if (rejection != null) {
                missed.forEach(miss -> miss.read.source = Read.Source.FAILED);
                return returnsFuture() ? CompletableFuture.failedFuture(rejection)
                        : Reactive.failed(getMethod().getReturnType(), rejection);
            }
            if ((returnsFuture() || !isAsync()) && !WritePath.isOnEventLoop()) {
                Puts.lease(interceptor, this);
            }
            snapshotTime = TransactionAge.snapshotTime();
            return missed.isEmpty() || isAsync() ? invocation.proceed() : load(missed);
        } finally {
            CURRENT.set(before);
        }
    }

    private Object load(List<Miss> missed) throws Throwable {
        Miss first = missed.get(0);
        List<Read> reads = List.of(first.read());
        try {
            return first.path().run(reads, invocation::proceed);
        } catch (Throwable failure) {
            if (missed.size() == 1 && !writes() && first.path().standIn(reads, failure)) {
                Object old = first.read().value;
                return getMethod().getReturnType() == Optional.class ? Optional.ofNullable(old) : old;
            }
            missed.forEach(miss -> miss.path().fail(List.of(miss.read()), failure));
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

        static Object failed(Class<?> type, RuntimeException failure) {
            ReactiveAdapter adapter = ReactiveAdapterRegistry.getSharedInstance().getAdapter(type);
            if (adapter == null) {
                throw failure; // a suspending function
            }
            return adapter.fromPublisher(Flux.error(failure));
        }
    }
}
