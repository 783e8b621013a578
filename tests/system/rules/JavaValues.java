import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.ObjectOutputStream;
import java.nio.charset.StandardCharsets;
import java.sql.Timestamp;
import java.time.LocalDateTime;
import java.time.OffsetDateTime;
import java.time.format.DateTimeFormatter;
import java.util.HexFormat;

/** For each argument, such as Long=42, prints in hex what Java serializes or prints for that value. */
public class JavaValues {
    public static void main(String[] arguments) throws IOException {
        for (String argument : arguments) {
            String[] sides = argument.split("=", 2);
            System.out.println(HexFormat.of().formatHex(spell(sides[0], sides[1])));
        }
    }

    static byte[] spell(String kind, String value) throws IOException {
        return switch (kind) {
            case "Long" -> serialize(Long.valueOf(value));
            case "Integer" -> serialize(Integer.valueOf(value));
            case "String" -> serialize(value);
            case "LocalDateTime" -> print(LocalDateTime.parse(value));
            case "Instant" -> print(OffsetDateTime.parse(value).toInstant());
            case "Timestamp" -> print(Timestamp.valueOf(value.replace('T', ' ')));
            default -> print(DateTimeFormatter.ofPattern(kind).format(LocalDateTime.parse(value)));
        };
    }

    static byte[] print(Object value) {
        return value.toString().getBytes(StandardCharsets.UTF_8);
    }

    static byte[] serialize(Object value) throws IOException {
        var bytes = new ByteArrayOutputStream();
        try (var stream = new ObjectOutputStream(bytes)) {
            stream.writeObject(value);
        }
        return bytes.toByteArray();
    }
}
