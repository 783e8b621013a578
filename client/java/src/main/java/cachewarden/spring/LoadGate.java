package cachewarden.spring;

import io.github.resilience4j.circuitbreaker.CircuitBreaker;
import io.github.resilience4j.circuitbreaker.CircuitBreakerConfig;
import io.micrometer.core.instrument.Timer;
import java.io.IOException;
import java.sql.SQLException;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.function.Predicate;
import java.util.stream.Stream;
import org.springframework.dao.DataAccessResourceFailureException;
import org.springframework.dao.TransientDataAccessException;

/** The cap on loads, which caches can share, and one cache's circuit breaker. */
record LoadGate(Semaphore turns, Duration loadWait, CircuitBreaker breaker, Timer timer) {
    /** A loader that reads other entries goes on in its own turn, or full gates would wait for each other. */
    static final ThreadLocal<CompletableFuture<Void>> TURN =
            ThreadLocal.withInitial(() -> CompletableFuture.completedFuture(null));

    interface Loader<T, E extends Throwable> {
        T load() throws E;
    }

    <T, E extends Throwable> T run(boolean mayWait, Loader<T, E> loader) throws E {
        if (!TURN.get().isDone()) {
            return loader.load();
        }
        CompletableFuture<Void> turn = enter(mayWait ? loadWait : Duration.ZERO);
        TURN.set(turn);
        try {
            T value = loader.load();
            breaker.onSuccess(0, TimeUnit.NANOSECONDS);
            return value;
        } catch (Throwable failure) {
            breaker.onError(0, TimeUnit.NANOSECONDS, failure);
            throw failure;
        } finally {
            turn.complete(null);
        }
    }

    /** A turn for a load that runs out of sight. It lasts until it is completed, or for that long. */
    CompletableFuture<Void> hold(Duration longest) {
        if (!TURN.get().isDone()) {
            return CompletableFuture.completedFuture(null);
        }
        boolean isOnEventLoop = WritePath.isOnEventLoop();
        CompletableFuture<Void> turn = enter(isOnEventLoop ? Duration.ZERO : loadWait);
        breaker.releasePermission();
        if (!isOnEventLoop) {
            TURN.set(turn);
        }
        return turn.completeOnTimeout(null, longest.toMillis(), TimeUnit.MILLISECONDS);
    }

    private CompletableFuture<Void> enter(Duration wait) {
        if (!breaker.tryAcquirePermission()) {
            throw paused();
        }
        try {
            if (!turns.tryAcquire(wait.toNanos(), TimeUnit.NANOSECONDS)) {
                breaker.releasePermission();
                throw new LoadRejectedException("all loads that max-loads allows are in progress");
            }
        } catch (InterruptedException e) {
            breaker.releasePermission();
            Thread.currentThread().interrupt();
            throw new LoadRejectedException("interrupted while waiting for a turn to load");
        }
        if (breaker.getState() == CircuitBreaker.State.OPEN) {
            turns.release();
            throw paused();
        }
        long start = System.nanoTime();
        CompletableFuture<Void> turn = new CompletableFuture<>();
        turn.thenRun(() -> {
            turns.release();
            timer.record(System.nanoTime() - start, TimeUnit.NANOSECONDS);
        });
        return turn;
    }

    private LoadRejectedException paused() {
        return new LoadRejectedException("loads are paused, because the loader of " + breaker.getName()
                + " keeps failing");
    }

    /** Applications also throw to say "not found" or "not allowed", which tells nothing of the database's health. */
    static boolean isOutage(Throwable failure) {
        return Stream.iterate(failure, cause -> cause != null, Throwable::getCause).limit(32)
                .anyMatch(cause -> cause instanceof SQLException || cause instanceof IOException
                        || cause instanceof TimeoutException || cause instanceof TransientDataAccessException
                        || cause instanceof DataAccessResourceFailureException);
    }

    static CircuitBreaker breaker(String name, CachewardenProperties.Breaker settings, Predicate<Throwable> counts) {
        int failures = Math.max(settings.failures(), 1);
        CircuitBreaker breaker = CircuitBreaker.of(name, CircuitBreakerConfig.custom()
                .slidingWindowSize(failures).minimumNumberOfCalls(failures).failureRateThreshold(100)
                .waitDurationInOpenState(settings.pause()).permittedNumberOfCallsInHalfOpenState(1)
                .recordException(counts).build());
        if (settings.failures() == 0) {
            breaker.transitionToDisabledState();
        }
        return breaker;
    }
}
