#include "common/mysql/failure.h"

#include <glib.h>
#include <stdint.h>

bool mysql_failure_is_of_server(unsigned code)
{
    static const uint16_t codes[] = {/* Out of disk, memory, files, time or AUTO_INCREMENT values. */
                                     3, 5, 23, 167, 1004, 1005, 1021, 1037, 1038, 1041, 1114, 1135, 1197,
                                     1206, 1226, 1436, 1467, 1705, 1969, 3024, 3170, 3675, 4082,
                                     /* Storage that is damaged or away. */
                                     126, 1016, 1017, 1024, 1026, 1030, 1032, 1033, 1034, 1035, 1194, 1195,
                                     1286, 1296, 1297, 1707, 1712, 1810, 1811, 1812, 1814, 1877, 1932,
                                     /* A table that is read-only. The whole server's state is asked for. */
                                     1015, 1036, 1874, 1881,
                                     /* Logging and replication. */
                                     1180, 1534, 1598, 1665, 1785, 3098, 3100,
                                     /* A trigger or routine that is broken. */
                                     1136, 1305, 1318, 1321, 1422, 1424, 1442, 1449, 1456};
    for (size_t i = 0; i < G_N_ELEMENTS(codes); i++) {
        if (codes[i] == code)
            return true;
    }
    return false;
}

bool mysql_failure_is_of_argument(unsigned code, bool is_mariadb)
{
    /* A regular expression, any function's argument, a result that is too long, a CASE with no branch. */
    if (code == 1139 || code == 1210 || code == 1301 || code == 1339)
        return true;
    if (is_mariadb)
        return code >= 4035 && code <= 4051; /* JSON */
    return (code >= 3141 && code <= 3158) || /* JSON */
           (code >= 3684 && code <= 3700) || /* regular expressions */
           (code >= 3903 && code <= 3908);   /* functional and multi-valued indexes */
}

bool mysql_failure_is_of_literal(unsigned code)
{
    return code == 1267 || code == 1270 || code == 1271 || /* mixed collations */
           code == 1525 ||                                 /* a wrong date */
           code == 3854 || code == 3988;                   /* text that can't be converted */
}

/* Numbers, because each library's headers lack the other server's names. */
enum mysql_failure mysql_failure_classify(unsigned code, const char *sqlstate)
{
    switch (code) {
    case 1205: /* lock wait timeout */
    case 1213: /* deadlock */
    case 1020: /* the row changed since it was read */
    case 1317: /* KILL QUERY */
    case 1412: /* the table's definition changed */
    case 3101: /* Group Replication rolled the transaction back */
    case 1637: /* too many transactions at once */
        return MYSQL_FAILURE_CONFLICT;
    case 1290: /* read_only */
    case 1792: /* a read-only transaction */
    case 1836: /* read-only mode */
        return MYSQL_FAILURE_READ_ONLY;
    case 1040: /* too many connections */
    case 1927: /* MariaDB: the connection was killed */
    case 3032: /* offline_mode */
    case 3169: /* the session was killed */
    case 4031: /* idle for too long */
        return MYSQL_FAILURE_CONNECTION;
    case 1044: /* database */
    case 1045: /* password */
    case 1142: /* table */
    case 1143: /* column */
    case 1227: /* a global privilege */
    case 1370: /* a routine */
    case 1698: /* authentication method */
        return MYSQL_FAILURE_ACCESS;
    case 1049: /* database */
    case 1054: /* column */
    case 1146: /* table */
        return MYSQL_FAILURE_MISSING;
    case 1118: /* row too large */
    case 1713:
    case 3008: /* a cascade too deep */
    case 1172: /* a trigger's SELECT INTO found several rows */
    case 1242: /* a subquery found several rows */
    case 1265: /* data truncated */
    case 1267: /* a string that the column's character set can't hold */
    case 1270:
    case 1271:
    case 1300:
    case 1977:
    case 3854:
    case 3988:
    case 1364: /* no default value */
    case 1366: /* incorrect value */
    case 1411:
    case 1525:
    case 1526: /* no partition for the value */
    case 1644: /* SIGNAL, with any SQLSTATE */
    case 1643:
    case 3157: /* JSON too deep */
    case 3643: /* wrong SRID */
    case 3751: /* a functional index refused the value */
    case 3752:
    case 3905:
    case 3906:
    case 3819: /* CHECK */
    case 6136: /* not a vector */
        return MYSQL_FAILURE_ROW;
    default:
        break;
    }
    /* The class for an application's own exception, whose number may be any. */
    if (g_str_has_prefix(sqlstate, "45"))
        return MYSQL_FAILURE_ROW;
    if (mysql_failure_is_of_server(code))
        return MYSQL_FAILURE_OTHER;
    if ((code >= 2000 && code < 3000) || g_str_has_prefix(sqlstate, "08"))
        return MYSQL_FAILURE_CONNECTION;
    /* The standard's classes for bad data and a broken constraint. */
    if (g_str_has_prefix(sqlstate, "22") || g_str_has_prefix(sqlstate, "23"))
        return MYSQL_FAILURE_ROW;
    return MYSQL_FAILURE_OTHER;
}
