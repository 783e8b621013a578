import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.ObjectOutputStream;
import java.nio.charset.StandardCharsets;
import java.util.HexFormat;

/** Serializes each argument, UTF-8 in hex, as Spring's JdkSerializationRedisSerializer does, and prints it in hex. */
public class JavaKeys {
    public static void main(String[] keys) throws IOException {
        for (String key : keys) {
            var bytes = new ByteArrayOutputStream();
            try (var stream = new ObjectOutputStream(bytes)) {
                stream.writeObject(new String(HexFormat.of().parseHex(key), StandardCharsets.UTF_8));
            }
            System.out.println(HexFormat.of().formatHex(bytes.toByteArray()));
        }
    }
}
