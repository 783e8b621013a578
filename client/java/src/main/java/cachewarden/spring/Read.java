package cachewarden.spring;

import java.nio.ByteBuffer;
import java.util.Set;

/** One key on its way through the local cache, Redis, the filter, the lease and the loader. */
final class Read {
    /** Where the answer came from: the tag of the metric cachewarden.reads. */
    enum Source { LOCAL, REDIS, STALE, FILTER, LOADER, BYPASS, FAILED }

    final Object key;
    byte[] redisKey;
    boolean isTagged;
    /** It reads nothing, and only holds a lease for a {@code @CachePut}. */
    boolean isPut;
    LocalCache.Item placeholder;

    /** Null while another caller is loading. After LOADER and BYPASS, this caller must load. */
    Source source;
    Object value;
    /** A value past its logical expiry, which can stand in if the load fails. */
    byte[] old;

    String token;
    long leasedAt;
    /** While it holds the lease: the keys that its thread has leased. */
    Set<ByteBuffer> heldAmong;

    Read(Object key, byte[] redisKey) {
        this.key = key;
        this.redisKey = redisKey;
    }

    boolean isOpen() {
        return source == null;
    }

    boolean needsLoad() {
        return source == Source.LOADER || source == Source.BYPASS;
    }

    boolean holdsLease() {
        return heldAmong != null;
    }

    ByteBuffer id() {
        return ByteBuffer.wrap(redisKey);
    }
}
