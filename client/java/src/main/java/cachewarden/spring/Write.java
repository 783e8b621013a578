package cachewarden.spring;

import java.math.BigDecimal;
import java.time.Instant;
import java.time.LocalDateTime;
import java.time.format.DateTimeFormatter;
import java.time.temporal.ChronoField;
import java.time.temporal.TemporalAccessor;
import java.util.Arrays;
import java.util.Comparator;
import java.util.HexFormat;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.UUID;
import java.util.regex.Pattern;
import org.springframework.util.Assert;

/**
 * A write message, as docs/writes.md defines it: {@code Write.upsert("shop.stock").key("sku", 42).add("sold", 1)}.
 * Values are null, text, numbers, booleans, bytes, enums, UUIDs, or java.time values.
 */
public final class Write {
    private static final Pattern ASCII_CAPITALS = Pattern.compile("[A-Z]+");
    private static final DateTimeFormatter DATETIME = DateTimeFormatter.ofPattern("uuuu-MM-dd HH:mm:ss.SSSSSS");

    private final String op;
    private final String table;
    private final Map<String, Map<String, Object>> members = new LinkedHashMap<>();
    private final List<Write> writes; // empty unless it is a group
    private String id;
    private String kafkaKey;

    private Write(String op, String table) {
        Assert.hasText(table, "a write needs a table");
        this.op = op;
        this.table = table;
        writes = List.of();
    }

    private Write(List<Write> writes) {
        Assert.notEmpty(writes, "a group needs a write");
        op = null;
        table = null;
        this.writes = List.copyOf(writes);
    }

    /** Writes that land in order and all together, or are one dead letter. */
    public static Write group(Write... writes) {
        return group(List.of(writes));
    }

    public static Write group(List<Write> writes) {
        return new Write(writes);
    }

    public static Write upsert(String table) {
        return new Write("upsert", table);
    }

    public static Write update(String table) {
        return new Write("update", table);
    }

    public static Write insert(String table) {
        return new Write("insert", table);
    }

    public static Write delete(String table) {
        return new Write("delete", table);
    }

    /** Names one column of the row's key. */
    public Write key(String column, Object value) {
        Assert.notNull(value, () -> "the key column " + column + " cannot be null");
        return with("key", column, value);
    }

    public Write set(String column, Object value) {
        return with("set", column, value);
    }

    public Write add(String column, Number step) {
        Assert.notNull(step, () -> "the step of " + column + " cannot be null");
        return with("add", column, step);
    }

    /** Keeps the greater of the column's value and this number or time. */
    public Write max(String column, Object value) {
        Assert.notNull(value, () -> "the max of " + column + " cannot be null");
        return with("max", column, value);
    }

    /** Keeps the lesser. */
    public Write min(String column, Object value) {
        Assert.notNull(value, () -> "the min of " + column + " cannot be null");
        return with("min", column, value);
    }

    /** In place of the key of the message's first row. Messages with one Kafka key keep their order. */
    public Write kafkaKey(String key) {
        Assert.hasLength(key, "the Kafka key cannot be empty");
        kafkaKey = key;
        return this;
    }

    /** Makes sending the write again harmless. */
    public Write id(String name) {
        id = name;
        return this;
    }

    private Write with(String member, String column, Object value) {
        Assert.state(writes.isEmpty(), () -> "a group has no " + member + "; give it in each write");
        members.computeIfAbsent(member, unused -> new LinkedHashMap<>()).put(column, jsonValue(column, value));
        return this;
    }

    Map<String, Object> message() {
        Map<String, Object> message = new LinkedHashMap<>(writes.isEmpty() ? row()
                : Map.of("writes", writes.stream().map(Write::rowOfGroup).toList()));
        if (id != null) {
            message.put("id", id);
        }
        return message;
    }

    private Map<String, Object> row() {
        Assert.isTrue(op.equals("insert") || members.containsKey("key"), () -> op + " of " + table + " needs a key");
        Map<String, Object> row = new LinkedHashMap<>(members);
        row.put("op", op);
        row.put("table", table);
        return row;
    }

    private Map<String, Object> rowOfGroup() {
        Assert.isTrue(writes.isEmpty(), "a group cannot hold another group");
        Assert.isTrue(id == null && kafkaKey == null, "give the id and the Kafka key to the group, not to its writes");
        return row();
    }

    /** Every write to one row must have this Kafka key, or the writes can change places. */
    String recordKey(String database) {
        if (kafkaKey != null) {
            return kafkaKey;
        }
        if (!writes.isEmpty()) {
            return writes.get(0).recordKey(database);
        }
        Assert.isTrue(table.contains(".") || database != null,
                "write the table as database.table, or set cachewarden.database");
        var text = new StringBuilder(table.contains(".") ? table : database + "." + table);
        members.getOrDefault("key", Map.of()).entrySet().stream()
                .sorted(Comparator.comparing(column -> Redis.bytes(lower(column.getKey())), Arrays::compareUnsigned))
                .forEach(column -> text.append(':').append(keyText(column.getValue())));
        return lower(text.toString());
    }

    private static Object jsonValue(String column, Object value) {
        if (value instanceof byte[] bytes) {
            return Map.of("hex", HexFormat.of().formatHex(bytes));
        }
        if (value instanceof Double || value instanceof Float) {
            Assert.isTrue(Double.isFinite(((Number) value).doubleValue()), () -> column + " is not a finite number");
        }
        if (value instanceof BigDecimal decimal) {
            return decimal.toPlainString();
        }
        if (value instanceof LocalDateTime time) {
            return DATETIME.format(time).replace(".000000", "");
        }
        if (value instanceof TemporalAccessor time && time.isSupported(ChronoField.INSTANT_SECONDS)) {
            return Instant.from(time).toString(); // OffsetDateTime's own text can lack the seconds
        }
        if (value instanceof Enum<?> constant) {
            return constant.name();
        }
        if (value instanceof CharSequence || value instanceof UUID || value instanceof TemporalAccessor) {
            return value.toString();
        }
        Assert.isTrue(value == null || value instanceof Number || value instanceof Boolean,
                () -> column + " has a value of " + value.getClass() + ": convert it to text");
        return value;
    }

    private static String keyText(Object value) {
        if (value instanceof Boolean flag) {
            return flag ? "1" : "0";
        }
        return (value instanceof Map<?, ?> bytes ? bytes.get("hex") : value).toString().replaceFirst(" +\\z", "");
    }

    private static String lower(String text) {
        return ASCII_CAPITALS.matcher(text).replaceAll(capitals -> capitals.group().toLowerCase(Locale.ROOT));
    }
}
