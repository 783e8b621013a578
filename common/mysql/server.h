#pragma once

#include "common/mysql/result.h"

enum { MYSQL_UUID_SIZE = 37 };

struct mysql_server {
    bool is_mariadb;
    unsigned long version;  /* 8.4.2 is 80402 */
    bool folds_table_names; /* lower_case_table_names: they match in any letter case */
    size_t largest_request; /* bytes of SQL that fit max_allowed_packet */
    unsigned date_modes;    /* which of sql_mode's rules for dates it has, as bits */
    bool is_read_only;      /* read_only or innodb_read_only, whatever the account may do in spite of it */
    bool is_galera;
    bool is_cluster_member; /* of Galera or Group Replication, which can have several primaries */
    bool is_behind_proxysql;
    const char *binlog_status; /* the statement that shows where its binlog ends */
    int64_t id;
    char uuid[MYSQL_UUID_SIZE]; /* empty on MariaDB */
    unsigned host_hash;         /* of MariaDB's own name and port, since its servers may share an id */
};

/* ProxySQL answers this itself, if it is spelt exactly so. */
#define MYSQL_SQL_VERSION_COMMENT "select @@version_comment limit 1"
/* Unlike a SELECT, this leaves out what a server doesn't have. */
#define MYSQL_SQL_VARIABLES \
    "SHOW VARIABLES WHERE Variable_name IN ('version', 'max_allowed_packet', 'lower_case_table_names', " \
    "'sql_mode', 'read_only', 'innodb_read_only', 'server_id', 'server_uuid', 'wsrep_on', " \
    "'group_replication_group_name', 'hostname', 'port')"

/* From the results of those two. */
struct mysql_server mysql_server_describe(const struct mysql_result *comment,
                                          const struct mysql_result *variables);
bool mysql_server_is_same(const struct mysql_server *left, const struct mysql_server *right);

/* The statements that make a session what connection.h promises. */
void mysql_server_append_setup(GString *sql, const struct mysql_server *server, int64_t lock_wait_seconds);
