package cachewarden.spring;

import java.lang.reflect.AccessibleObject;
import java.lang.reflect.Field;
import java.lang.reflect.Method;
import java.util.Arrays;
import java.util.Set;
import org.springframework.cache.interceptor.CacheInterceptor;
import org.springframework.cache.interceptor.CacheOperation;
import org.springframework.data.redis.cache.CacheStatisticsCollector;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.data.redis.cache.RedisCacheWriter;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.util.Assert;
import org.springframework.util.ClassUtils;
import org.springframework.util.ReflectionUtils;

/**
 * What the application's own cache knows: its connection factory, key layout and serializers. Spring keeps these
 * protected or private, so all reflection on it is here. Calls reach a subclass's overrides.
 */
record StockCache(RedisCache cache) {
    static final Method CONTEXT = method(CacheInterceptor.class, "getOperationContext",
            CacheOperation.class, Method.class, Object[].class, Object.class, Class.class);
    static final Method CONTEXT_KEY = method(CONTEXT.getReturnType(), "generateKey", Object.class);
    static final Method CONTEXT_CACHES = method(CONTEXT.getReturnType(), "getCaches");

    private static final Class<?> WRITER = ClassUtils.resolveClassName(
            RedisCacheWriter.class.getPackageName() + ".DefaultRedisCacheWriter", RedisCache.class.getClassLoader());
    private static final Field FACTORY = writerField("connectionFactory", RedisConnectionFactory.class);
    private static final Field STATISTICS = writerField("statistics", CacheStatisticsCollector.class);
    private static final Method CONVERT_KEY = method(RedisCache.class, "convertKey", Object.class);
    private static final Method CREATE_KEY = method(RedisCache.class, "createCacheKey", Object.class);
    private static final Method SERIALIZE_KEY = method(RedisCache.class, "serializeCacheKey", String.class);
    private static final Method SERIALIZE = method(RedisCache.class, "serializeCacheValue", Object.class);
    private static final Method DESERIALIZE = method(RedisCache.class, "deserializeCacheValue", byte[].class);
    private static final Set<String> OPERATIONS = Set.of("get", "lookup", "put", "putIfAbsent", "evict", "clear");

    /** Loads this class, so that a Spring which lacks any of the above stops the start and fails no request. */
    static void requireKnownSpring() {
    }

    /** Why leases would drop behaviour that the application has added, or null. */
    String obstacle() {
        Class<?> writer = cache.getNativeCache().getClass();
        if (writer != WRITER) {
            return "it has its own writer, " + writer.getName();
        }
        return Arrays.stream(ReflectionUtils.getAllDeclaredMethods(cache.getClass()))
                .filter(method -> !method.getDeclaringClass().isAssignableFrom(RedisCache.class))
                .filter(method -> OPERATIONS.contains(method.getName()))
                .map(method -> method.getDeclaringClass().getName() + " overrides " + method.getName())
                .findAny().orElse(null);
    }

    RedisConnectionFactory connectionFactory() {
        return (RedisConnectionFactory) ReflectionUtils.getField(FACTORY, cache.getNativeCache());
    }

    CacheStatisticsCollector statistics() {
        return (CacheStatisticsCollector) ReflectionUtils.getField(STATISTICS, cache.getNativeCache());
    }

    /** The key as text, without the cache's prefix. */
    String id(Object key) {
        return (String) call(CONVERT_KEY, key);
    }

    byte[] key(Object key) {
        return (byte[]) call(SERIALIZE_KEY, call(CREATE_KEY, key));
    }

    byte[] serialize(Object stored) {
        return (byte[]) call(SERIALIZE, stored);
    }

    Object deserialize(byte[] bytes) {
        return call(DESERIALIZE, bytes);
    }

    /** Returns once the keys are gone. In Spring Data 4 that is "invalidate", since "clean" no longer waits. */
    void deleteMatching(String pattern) {
        Method delete = ReflectionUtils.findMethod(RedisCacheWriter.class, "invalidate", String.class, byte[].class);
        if (delete == null) {
            cache.clear(pattern);
        } else {
            ReflectionUtils.invokeMethod(delete, cache.getNativeCache(), cache.getName(), key(pattern));
        }
    }

    private Object call(Method method, Object argument) {
        return ReflectionUtils.invokeMethod(method, cache, argument);
    }

    private static Field writerField(String name, Class<?> type) {
        return required(ReflectionUtils.findField(WRITER, name, type), WRITER, name);
    }

    private static Method method(Class<?> type, String name, Class<?>... parameters) {
        return required(ReflectionUtils.findMethod(type, name, parameters), type, name);
    }

    private static <T extends AccessibleObject> T required(T member, Class<?> type, String name) {
        Assert.state(member != null && member.trySetAccessible(), () -> "cachewarden can't run on this Spring, whose "
                + type.getSimpleName() + " lacks " + name + ": upgrade the starter, or set cachewarden.enabled=false");
        return member;
    }
}
