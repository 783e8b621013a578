package cachewarden.spring;

import java.lang.reflect.Method;
import java.util.Arrays;
import java.util.Set;
import org.springframework.beans.DirectFieldAccessor;
import org.springframework.data.redis.cache.CacheStatisticsCollector;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.data.redis.cache.RedisCacheWriter;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.util.ReflectionUtils;

/**
 * What the application's own cache knows: its connection factory, key layout and serializers. Spring keeps these
 * protected or private, so all reflection on it is here. Calls reach a subclass's overrides.
 */
record StockCache(RedisCache cache) {
    private static final Method CONVERT_KEY = method("convertKey", Object.class);
    private static final Method CREATE_KEY = method("createCacheKey", Object.class);
    private static final Method SERIALIZE_KEY = method("serializeCacheKey", String.class);
    private static final Method SERIALIZE = method("serializeCacheValue", Object.class);
    private static final Method DESERIALIZE = method("deserializeCacheValue", byte[].class);
    private static final Set<String> OPERATIONS = Set.of("get", "lookup", "put", "putIfAbsent", "evict", "clear");

    /** Why leases would drop behaviour that the application has added, or null. */
    String obstacle() {
        Class<?> writer = cache.getNativeCache().getClass();
        if (!writer.getName().equals(RedisCacheWriter.class.getPackageName() + ".DefaultRedisCacheWriter")) {
            return "it has its own writer, " + writer.getName();
        }
        return Arrays.stream(ReflectionUtils.getAllDeclaredMethods(cache.getClass()))
                .filter(method -> !method.getDeclaringClass().isAssignableFrom(RedisCache.class))
                .filter(method -> OPERATIONS.contains(method.getName()))
                .map(method -> method.getDeclaringClass().getName() + " overrides " + method.getName())
                .findAny().orElse(null);
    }

    RedisConnectionFactory connectionFactory() {
        return (RedisConnectionFactory) writerField("connectionFactory");
    }

    CacheStatisticsCollector statistics() {
        return (CacheStatisticsCollector) writerField("statistics");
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

    private Object writerField(String name) {
        return new DirectFieldAccessor(cache.getNativeCache()).getPropertyValue(name);
    }

    private Object call(Method method, Object argument) {
        return ReflectionUtils.invokeMethod(method, cache, argument);
    }

    private static Method method(String name, Class<?> parameter) {
        return method(RedisCache.class, name, parameter);
    }

    static Method method(Class<?> type, String name, Class<?>... parameters) {
        Method method = ReflectionUtils.findMethod(type, name, parameters);
        ReflectionUtils.makeAccessible(method);
        return method;
    }
}
