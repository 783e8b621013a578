#include "common/mysql/dump.h"

#include "common/mysql/handle.h"

enum { ERROR_PACKET_TOO_LARGE = 1153, ERROR_CANNOT_SEND = 1236, ERROR_CLIENT_PACKET_TOO_LARGE = 2020 };

#ifdef LIBMARIADB
/* Its mariadb_rpl_fetch ends at events that it doesn't know, so the packets are sent and read bare. */
static bool send_dump(MYSQL *handle, const char *file, uint32_t position, uint16_t flags, uint32_t server_id)
{
    g_autoptr(GString) body = g_string_new(NULL);
    g_string_append_len(body, (const char *)&(uint32_t){GUINT32_TO_LE(position)}, sizeof position);
    g_string_append_len(body, (const char *)&(uint16_t){GUINT16_TO_LE(flags)}, sizeof flags);
    g_string_append_len(body, (const char *)&(uint32_t){GUINT32_TO_LE(server_id)}, sizeof server_id);
    g_string_append(body, file);
    return handle->methods->db_command(handle, COM_BINLOG_DUMP, body->str, body->len, true, NULL) == 0;
}

static bool read_packet(MYSQL *handle, struct text *packet)
{
    packet->size = mysql_net_read_packet(handle);
    packet->data = (const char *)handle->net.read_pos;
    /* It reports a packet over the limit as a lost connection, but with another value here. */
    if (packet->size == packet_error && handle->net.error == 1)
        handle->net.last_errno = ERROR_CLIENT_PACKET_TOO_LARGE;
    return packet->size != packet_error;
}
#else
static bool send_dump(MYSQL *handle, const char *file, uint32_t position, uint16_t flags, uint32_t server_id)
{
    MYSQL_RPL dump = {.file_name = file, .start_position = position, .server_id = server_id, .flags = flags};
    return mysql_binlog_open(handle, &dump) == 0;
}

static bool read_packet(MYSQL *handle, struct text *packet)
{
    MYSQL_RPL dump = {0};
    bool is_read = mysql_binlog_fetch(handle, &dump) == 0;
    *packet = (struct text){(const char *)dump.buffer, dump.size};
    return is_read;
}
#endif

bool mysql_dump_start(struct mysql_connection *connection, const char *file, uint32_t position,
                      uint32_t server_id, struct error *error)
{
    enum { SEND_ANNOTATIONS = 2 }; /* or MariaDB would leave holes between the events */
    return send_dump(mysql_connection_handle(connection), file, position,
                     mysql_connection_server(connection)->is_mariadb ? SEND_ANNOTATIONS : 0, server_id) ||
           mysql_connection_fail(connection, error);
}

bool mysql_dump_read_event(struct mysql_connection *connection, struct text *event, struct error *error)
{
    struct text packet;
    if (!read_packet(mysql_connection_handle(connection), &packet)) {
        mysql_connection_fail(connection, error);
        mysql_connection_close(connection);
        return false;
    }
    if (packet.size == 0 || packet.data[0] != 0)
        return mysql_connection_fail_closed(connection, MYSQL_FAILURE_CONNECTION,
                                            "the server has ended the dump", error);
    *event = (struct text){packet.data + 1, packet.size - 1};
    return true;
}

bool mysql_dump_met_large_event(const struct mysql_connection *connection)
{
    unsigned code = mysql_connection_error_code(connection);
    return code == ERROR_PACKET_TOO_LARGE || code == ERROR_CLIENT_PACKET_TOO_LARGE;
}

bool mysql_dump_cannot_be_sent(const struct mysql_connection *connection)
{
    return mysql_connection_error_code(connection) == ERROR_CANNOT_SEND;
}
