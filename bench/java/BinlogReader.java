import com.github.shyiko.mysql.binlog.BinaryLogClient;
import com.github.shyiko.mysql.binlog.event.DeleteRowsEventData;
import com.github.shyiko.mysql.binlog.event.Event;
import com.github.shyiko.mysql.binlog.event.EventData;
import com.github.shyiko.mysql.binlog.event.EventHeader;
import com.github.shyiko.mysql.binlog.event.EventType;
import com.github.shyiko.mysql.binlog.event.TableMapEventData;
import com.github.shyiko.mysql.binlog.event.UpdateRowsEventData;
import com.github.shyiko.mysql.binlog.event.WriteRowsEventData;
import com.github.shyiko.mysql.binlog.event.deserialization.EventDeserializer;
import com.github.shyiko.mysql.binlog.event.deserialization.NullEventDataDeserializer;
import com.github.shyiko.mysql.binlog.io.ByteArrayInputStream;
import java.io.FilterInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.Serializable;
import java.net.Socket;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.logging.Level;
import java.util.logging.Logger;
import redis.clients.jedis.Jedis;
import redis.clients.jedis.Pipeline;

/**
 * Deletes product:{id} for each change of shop.products in the binlog, and again a second later.
 *
 * <p>The thread that reads also sends the first deletes, so there is no hand-over: a full command leaves at once, and
 * the rest when MySQL has nothing more to read. Another thread sends the second deletes.
 */
final class BinlogReader implements Runnable {
    private static final int KEYS_PER_COMMAND = 128;
    private static final int COMMANDS_IN_FLIGHT = 64;
    private static final long DELAY_NS = 1_000_000_000;
    private static final long TICK_MS = 5;
    private static final long CONNECT_TIMEOUT_MS = 60_000;
    private static final Logger LIBRARY_LOG = Logger.getLogger("com.github.shyiko");

    private record Delayed(long dueNs, List<byte[][]> commands) {}

    private final Map<String, String> settings;
    private final AtomicBoolean stopping;
    private final Queue<Delayed> delayed = new ConcurrentLinkedQueue<>();
    private final List<byte[]> keys = new ArrayList<>();
    private List<byte[][]> inFlight = new ArrayList<>();
    private Pipeline firstDeletes;
    private long productsTableId = -1;

    BinlogReader(Map<String, String> settings, AtomicBoolean stopping) {
        this.settings = settings;
        this.stopping = stopping;
    }

    @Override
    public void run() {
        LIBRARY_LOG.setLevel(Level.WARNING);
        try (Jedis first = Baselines.redis(settings); Jedis second = Baselines.redis(settings)) {
            firstDeletes = first.pipelined();
            Pipeline secondDeletes = second.pipelined();
            BinaryLogClient client = client();
            client.connect(CONNECT_TIMEOUT_MS);
            while (!stopping.get()) {
                Thread.sleep(TICK_MS);
                for (long now = System.nanoTime(); !delayed.isEmpty() && delayed.peek().dueNs() <= now; ) {
                    delayed.poll().commands().forEach(secondDeletes::unlink);
                }
                secondDeletes.sync();
            }
            client.disconnect();
        } catch (IOException | InterruptedException | TimeoutException failure) {
            throw new IllegalStateException(failure);
        }
    }

    private BinaryLogClient client() {
        var client = new BinaryLogClient("127.0.0.1", Integer.parseInt(settings.get("mysql_port")),
                settings.get("user"), settings.get("password"));
        client.setServerId(Long.parseLong(settings.get("server_id")));
        client.setBinlogFilename(settings.get("binlog"));
        client.setKeepAlive(false);
        client.setEventDeserializer(new LeanDeserializer());
        client.setSocketFactory(FlushingSocket::new);
        client.registerEventListener(this::collectKeys);
        return client;
    }

    private void collectKeys(Event event) {
        EventData data = event.getData();
        if (data instanceof TableMapEventData map) {
            if (map.getDatabase().equals("shop") && map.getTable().equals("products")) {
                productsTableId = map.getTableId();
            }
        } else if (data instanceof UpdateRowsEventData update && update.getTableId() == productsTableId) {
            for (var row : update.getRows()) {
                addKey(row.getKey());
                if (!row.getKey()[0].equals(row.getValue()[0])) {
                    addKey(row.getValue());
                }
            }
        } else if (data instanceof WriteRowsEventData insert && insert.getTableId() == productsTableId) {
            insert.getRows().forEach(this::addKey);
        } else if (data instanceof DeleteRowsEventData delete && delete.getTableId() == productsTableId) {
            delete.getRows().forEach(this::addKey);
        }
    }

    private void addKey(Serializable[] row) {
        keys.add(("product:" + (long) (Long) row[0]).getBytes(StandardCharsets.UTF_8));
        if (keys.size() == KEYS_PER_COMMAND) {
            send();
            if (inFlight.size() == COMMANDS_IN_FLIGHT) {
                flush();
            }
        }
    }

    private void send() {
        byte[][] command = keys.toArray(new byte[0][]);
        keys.clear();
        firstDeletes.unlink(command);
        inFlight.add(command);
    }

    private void flush() {
        if (!keys.isEmpty()) {
            send();
        }
        firstDeletes.sync();
        delayed.add(new Delayed(System.nanoTime() + DELAY_NS, inFlight));
        inFlight = new ArrayList<>();
    }

    /** Finishes the first deletes before a read that would wait. */
    private final class FlushingSocket extends Socket {
        @Override
        public InputStream getInputStream() throws IOException {
            return new FilterInputStream(super.getInputStream()) {
                @Override
                public int read(byte[] buffer, int offset, int length) throws IOException {
                    if (!(keys.isEmpty() && inFlight.isEmpty()) && in.available() == 0) {
                        flush();
                    }
                    return in.read(buffer, offset, length);
                }
            };
        }
    }

    /** Skips the events that name no key, leaves text undecoded, and parses a repeated table map only once. */
    private static final class LeanDeserializer extends EventDeserializer {
        private static final int CHECKSUM_BYTES = 4;

        private byte[] lastBody = new byte[CHECKSUM_BYTES];
        private EventData lastMap;

        LeanDeserializer() {
            setCompatibilityMode(CompatibilityMode.CHAR_AND_BINARY_AS_BYTE_ARRAY);
            for (EventType type : List.of(EventType.GTID, EventType.QUERY, EventType.XID)) {
                setEventDataDeserializer(type, new NullEventDataDeserializer());
            }
        }

        @Override
        public EventData deserializeTableMapEventData(ByteArrayInputStream input, EventHeader header)
                throws IOException {
            byte[] body = input.read((int) header.getDataLength());
            if (!Arrays.equals(body, 0, body.length - CHECKSUM_BYTES, lastBody, 0, lastBody.length - CHECKSUM_BYTES)) {
                lastMap = super.deserializeTableMapEventData(new ByteArrayInputStream(body), header);
                lastBody = body;
            }
            return lastMap;
        }
    }
}
