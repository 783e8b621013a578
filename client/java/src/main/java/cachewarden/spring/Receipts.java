package cachewarden.spring;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.security.SecureRandom;
import java.sql.Connection;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.time.Duration;
import java.util.HexFormat;
import java.util.SortedMap;
import java.util.TreeMap;
import java.util.concurrent.TimeUnit;
import javax.sql.DataSource;
import org.springframework.core.io.ClassPathResource;
import org.springframework.dao.DataAccessResourceFailureException;
import org.springframework.transaction.support.TransactionSynchronizationManager;
import org.springframework.util.Assert;

/** The wait for write messages. Each gets a receipt, which the worker stores in the transaction that applies it. */
final class Receipts {
    private static final String STATEMENT = load();
    private static final SecureRandom RANDOM = new SecureRandom();
    private static final long SHORTEST_PAUSE = TimeUnit.MILLISECONDS.toNanos(5);
    private static final long LONGEST_PAUSE = TimeUnit.MILLISECONDS.toNanos(100);
    /** Many receipts take longer to count, and MySQL has the writes to do. */
    private static final int PAUSE_PER_QUERY_TIME = 4;

    private final DataSource database;
    private final Duration timeout;
    private final String prefix;
    private final long lastLetter;

    private static final class Answer {
        private final SortedMap<Integer, String> reasons = new TreeMap<>();
        private long lastLetter;
        private int landed;
    }

    /** Make it before sending: it fails if there would be no way to learn the outcome. */
    Receipts(DataSource database, Duration timeout) {
        Assert.state(!TransactionSynchronizationManager.isActualTransactionActive(),
                "nothing was sent: wait outside a transaction, since a transaction may never see the write");
        this.database = database;
        this.timeout = timeout;
        byte[] random = new byte[12];
        RANDOM.nextBytes(random);
        prefix = HexFormat.of().formatHex(random);
        try {
            lastLetter = read(Long.MAX_VALUE).lastLetter;
        } catch (SQLException e) {
            throw new DataAccessResourceFailureException(
                    "nothing was sent, since the worker's tables cannot be read: " + e.getMessage(), e);
        }
    }

    /** It goes first, where the statement looks for it in a dead letter. */
    String attach(int number, String message) {
        return "{\"receipt\":\"" + prefix + HexFormat.of().toHexDigits(number) + "\"," + message.substring(1);
    }

    void await(int count) {
        long deadline = System.nanoTime() + timeout.toNanos();
        var answer = new Answer();
        for (long pause = SHORTEST_PAUSE;; pause = Math.min(2 * pause, LONGEST_PAUSE)) {
            long asked = System.nanoTime();
            Exception failure = null;
            try {
                answer = read(lastLetter);
            } catch (SQLException | RuntimeException e) {
                failure = e;
            }
            int unknown = count - answer.landed - answer.reasons.size();
            if (unknown <= 0) {
                break;
            }
            long now = System.nanoTime();
            String summary = "the outcome of " + unknown + " of " + count + " message(s) is unknown";
            if (deadline - now <= 0) {
                throw new OutcomeUnknownException(summary + " after " + timeout.toMillis() + " ms", failure);
            }
            try {
                TimeUnit.NANOSECONDS.sleep(
                        Math.min(deadline - now, Math.max(pause, PAUSE_PER_QUERY_TIME * (now - asked))));
            } catch (InterruptedException e) {
                Thread.currentThread().interrupt();
                throw new OutcomeUnknownException(summary, e);
            }
        }
        if (!answer.reasons.isEmpty()) {
            throw new WriteRefusedException(answer.reasons);
        }
    }

    /** Giving the connection back each time spares the pool, and ends the snapshot of one with autocommit off. */
    private Answer read(long afterLetter) throws SQLException {
        var answer = new Answer();
        try (Connection connection = database.getConnection(); Statement statement = connection.createStatement()) {
            statement.setQueryTimeout(Math.toIntExact(timeout.toSeconds() + 1));
            ResultSet rows = statement.executeQuery(
                    STATEMENT.replace("{prefix}", prefix).replace("{last_letter}", Long.toString(afterLetter)));
            while (rows.next()) {
                String name = rows.getString(1);
                String value = rows.getString(2);
                switch (name) {
                    case "autocommit" -> { }
                    case "last_letter" -> answer.lastLetter = Long.parseLong(value);
                    case "landed" -> answer.landed = Integer.parseInt(value);
                    default -> answer.reasons.put(Integer.valueOf(name), value);
                }
            }
        }
        return answer;
    }

    private static String load() {
        try {
            return new ClassPathResource("/cachewarden/scripts/receipts.sql", Receipts.class)
                    .getContentAsString(StandardCharsets.UTF_8);
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }
}
