-- What has become of the write messages whose receipts start with the same 24 hex digits. Each row is a name and a value:
--
--   autocommit   1, or else this session is in a transaction and may never see the writes. Only MariaDB shows a BEGIN
--   last_letter  the id of the newest dead letter. Read before sending, it spares later runs the older letters
--   landed       how many of the messages have landed
--   a number     the last 8 hex digits of a receipt, in decimal. The value is the reason why its message was refused
--
-- The clients replace the two words in braces. One statement sees one snapshot, so no message is counted twice.
SELECT 'autocommit', @@autocommit = 1 /*M! AND @@in_transaction = 0 */
UNION ALL
SELECT 'last_letter', COALESCE(MAX(id), 0) FROM cachewarden_dead_letters
UNION ALL
SELECT 'landed', COUNT(*) FROM cachewarden_ids
WHERE digest BETWEEN UNHEX('{prefix}00000000') AND UNHEX('{prefix}ffffffff')
UNION ALL
SELECT CONV(SUBSTRING(message, 37, 8), 16, 10), reason FROM cachewarden_dead_letters
WHERE id > {last_letter} AND LEFT(message, 36) = '{"receipt":"{prefix}'
    AND NOT EXISTS (SELECT 1 FROM cachewarden_ids WHERE digest = UNHEX(SUBSTRING(message, 13, 32)))
