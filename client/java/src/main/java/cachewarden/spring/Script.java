package cachewarden.spring;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.Locale;
import org.springframework.core.io.ClassPathResource;
import org.springframework.data.redis.connection.ReturnType;
import org.springframework.data.redis.core.script.DigestUtils;

/** The protocol's Lua scripts, which the jar carries. */
enum Script {
    GET(2, ReturnType.MULTI),
    FILL(2, ReturnType.INTEGER),
    RELEASE(2, ReturnType.INTEGER),
    WATCH_BEGIN(2, ReturnType.VALUE),
    WATCH_WRITE(2, ReturnType.INTEGER),
    TAG(1, ReturnType.VALUE),
    BLOOM(1, ReturnType.MULTI),
    BLOOM_ADD(1, ReturnType.INTEGER),
    BROADCAST(1, ReturnType.INTEGER);

    final int keyCount;
    final ReturnType returns;
    final byte[] source;
    final String sha;

    Script(int keyCount, ReturnType returns) {
        this.keyCount = keyCount;
        this.returns = returns;
        String file = "/cachewarden/scripts/" + name().split("_")[0].toLowerCase(Locale.ROOT) + ".lua";
        try {
            source = new ClassPathResource(file, Script.class).getContentAsByteArray();
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
        sha = DigestUtils.sha1DigestAsHex(new String(source, StandardCharsets.UTF_8));
    }

    /** Takes the keys, then the arguments, each as bytes or as anything that prints as text. */
    Call with(Object... words) {
        return new Call(this, Arrays.stream(words).map(Redis::bytes).toArray(byte[][]::new));
    }

    record Call(Script script, byte[][] words) {
        byte[][] keys() {
            return Arrays.copyOf(words, script.keyCount);
        }

        byte[][] arguments() {
            return Arrays.copyOfRange(words, script.keyCount, words.length);
        }
    }
}
