package cachewarden.spring;

import java.time.Duration;
import java.util.Objects;
import org.springframework.data.redis.cache.RedisCacheConfiguration;

/** How long one cache keeps what. A TTL of zero is none, as in Spring. */
record Policy(RedisCacheConfiguration configuration, CachewardenProperties.CacheSettings own,
        CachewardenProperties shared) {

    Duration ttl(Object key, Object value) {
        Duration ttl = fullTtl(key, value);
        return value == null && !absentTtl().isZero() ? shorter(ttl, absentTtl()) : ttl;
    }

    Duration fullTtl(Object key, Object value) {
        Duration ttl = own.ttl() != null ? own.ttl() : configuration.getTtlFunction().getTimeToLive(key, value);
        return ttl == null || ttl.toMillis() <= 0 ? Duration.ZERO : ttl;
    }

    boolean keeps(Object value) {
        return value != null || configuration.getAllowCacheNullValues() && !absentTtl().isZero();
    }

    /** Whether every change since that System.nanoTime still has its second delete to come. */
    boolean isRecent(long time) {
        return System.nanoTime() - time <= shared.maxTransactionAge().toNanos();
    }

    /** Logical expiry is read from the TTL that is left, which time-to-idle keeps renewing. */
    long staleMs() {
        return own.stale() == null || configuration.isTimeToIdleEnabled() ? 0 : own.stale().toMillis();
    }

    private Duration absentTtl() {
        return Objects.requireNonNullElse(own.absentTtl(), shared.absentTtl());
    }

    static Duration shorter(Duration ttl, Duration limit) {
        return ttl.isZero() || ttl.compareTo(limit) > 0 ? limit : ttl;
    }
}
