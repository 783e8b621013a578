-- How far each source of writes has been applied. A row moves in the same transaction as the writes that it covers.
-- Rows with no position are the worker's notes, such as which writes it applied, and use the columns otherwise.
CREATE TABLE IF NOT EXISTS cachewarden_checkpoints (
    source VARBINARY(512) NOT NULL COMMENT 'kafka:<topic>:<partition> or stream:<key>',
    format_version SMALLINT UNSIGNED NOT NULL DEFAULT 1,
    position VARCHAR(41) CHARACTER SET ascii NULL COMMENT 'Kafka: the next offset. Stream: the last id applied',
    epoch INT UNSIGNED NOT NULL DEFAULT 0 COMMENT 'Rises when the numbering starts again',
    fingerprint BIGINT UNSIGNED NOT NULL DEFAULT 0 COMMENT 'Of the last message applied, or 0',
    message_time_ms BIGINT NOT NULL DEFAULT 0 COMMENT 'Of the last message applied',
    trailing_offsets INT UNSIGNED NOT NULL DEFAULT 0 COMMENT 'Offsets after it that hold no message',
    updated_at TIMESTAMP(3) NOT NULL DEFAULT CURRENT_TIMESTAMP(3) ON UPDATE CURRENT_TIMESTAMP(3),
    PRIMARY KEY (source)
) ENGINE = InnoDB;
