-- Takes or renews the lease on one reading of a binlog, and stores its checkpoint, in the hash KEYS[1].
-- ARGV: the reading's id, the instance, the lease's length in ms (0 gives it up), the checkpoint or "", and the id of
-- a reading that this one has replaced or "".
-- Returns 0 if another instance holds the lease, 1 if this one has just taken it, or 2; then the stored checkpoint.

-- Redis lets a script that has begun to write go on when memory is full. This also fails on a replica.
local started = redis.pcall('HDEL', KEYS[1], '')
if type(started) == 'table' then
  return started
end
local id, instance, length, checkpoint, replaced = ARGV[1], ARGV[2], tonumber(ARGV[3]), ARGV[4], ARGV[5]
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

-- A lease from the far future is from before the clock was set back.
local function lease_of(reading)
  local holder, ends = string.match(redis.call('HGET', KEYS[1], 'lease:' .. reading) or '', '^(%S+) (%d+)$')
  return holder, holder ~= nil and tonumber(ends) > now and tonumber(ends) <= now + 5000
end

local holder, is_held = lease_of(id)
local stored = redis.call('HGET', KEYS[1], id) or ''
if holder ~= instance and is_held then
  return {0, stored}
end
redis.call('HSET', KEYS[1], 'lease:' .. id, string.format('%s %.0f', instance, now + length))
-- An instance that was away must first see what the others have stored.
if checkpoint ~= '' and (holder == instance or stored == '') then
  redis.call('HSET', KEYS[1], id, checkpoint)
  if replaced ~= '' and not select(2, lease_of(replaced)) then
    redis.call('HDEL', KEYS[1], replaced, 'lease:' .. replaced)
  end
end
return {holder == instance and 2 or 1, stored}
