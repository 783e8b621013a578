-- The versions of deleted rows, kept for id_window so that an older write can't bring one back.
CREATE TABLE IF NOT EXISTS cachewarden_deletions (
    digest BINARY(16) NOT NULL COMMENT 'Of the table and the row key',
    version LONGBLOB NULL COMMENT 'A number, or seconds since 1970. NULL if the delete was refused',
    seen_at_ms BIGINT NOT NULL,
    PRIMARY KEY (digest),
    KEY by_age (seen_at_ms)
) ENGINE = InnoDB;
