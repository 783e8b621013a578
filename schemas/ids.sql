-- The ids of write messages that have landed, kept for id_window so that a resend is skipped.
-- The receipt of such a message is kept here too, as a digest, for the sender that waits.
-- A digest that starts with eight zero bytes is an instance's notice of its backlog; the rest of it is that backlog's time.
CREATE TABLE IF NOT EXISTS cachewarden_ids (
    digest BINARY(16) NOT NULL COMMENT 'Of the table, the id and the row key',
    seen_at_ms BIGINT NOT NULL,
    PRIMARY KEY (digest),
    KEY by_age (seen_at_ms)
) ENGINE = InnoDB;
