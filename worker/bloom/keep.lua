-- What the keeper of a Bloom filter does to its hash. Its fields are listed in docs/internals/rules.md.
--   KEYS: the filter
--   ARGV: action, the keeper's token, its lease in ms, the serial that it last wrote, then the action's own
--   Returns Redis's time (for "claim", the whole state too), or nil if the caller isn't the keeper of this copy.
local action, token, lease_ms, serial = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local BLOCK_BYTES = 504

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local server = string.match(redis.call('INFO', 'replication'), 'master_replid:(%x+)')
if not server then
    return redis.error_reply('ERR a Bloom filter needs master_replid in INFO replication')
end
local format, keeper, keeper_until, stored_serial, stored_server =
    unpack(redis.call('HMGET', KEYS[1], 'format', 'keeper', 'keeper_until', 'serial', 'server'))
if format and format ~= '1' then
    return redis.error_reply('ERR the filter was written by a later release; upgrade cachewarden')
end

local function stamp()
    redis.call('HSET', KEYS[1], 'format', 1, 'keeper', token, 'keeper_until', now + lease_ms, 'serial', serial + 1,
        'server', server)
end

local function merge(field, block)
    local old = redis.call('HGET', KEYS[1], field)
    if old then
        local bytes, more = {string.byte(old, 1, -1)}, {string.byte(block, 1, -1)}
        for i = 1, BLOCK_BYTES do
            bytes[i] = bit.bor(bytes[i], more[i])
        end
        block = string.char(unpack(bytes))
    end
    redis.call('HSET', KEYS[1], field, block)
end

if action == 'claim' then
    if keeper and keeper ~= token and tonumber(keeper_until) > now then
        return false
    end
    if stored_server and stored_server ~= server then
        -- This copy may lack what writers added for rows that are yet to be committed.
        redis.call('HSET', KEYS[1], 'trusted_until', 0, 'quiet_until', now + ARGV[5])
    end
    stamp()
    redis.call('HDEL', KEYS[1], 'building')
    return {now, unpack(redis.call('HMGET', KEYS[1], unpack(ARGV, 6)))}
end

if keeper ~= token or stored_serial ~= serial or stored_server ~= server then
    return false
end
if action == 'reset' then
    redis.call('UNLINK', KEYS[1])
elseif action == 'resign' then
    redis.call('HDEL', KEYS[1], 'keeper', 'trusted_until', 'building')
    return now
elseif action == 'set' then -- names and values; an empty value removes its field
    for i = 5, #ARGV, 2 do
        if ARGV[i + 1] == '' then
            redis.call('HDEL', KEYS[1], ARGV[i])
        else
            redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 1])
        end
    end
elseif action == 'merge' then -- the layer's letter, the first block's number, the blocks
    for at = 0, #ARGV[7] / BLOCK_BYTES - 1 do
        merge(ARGV[5] .. ARGV[6] + at, string.sub(ARGV[7], at * BLOCK_BYTES + 1, (at + 1) * BLOCK_BYTES))
    end
elseif action == 'drop' then -- the layer's letter, the first and the last block's numbers
    for number = tonumber(ARGV[6]), tonumber(ARGV[7]) do
        redis.call('HDEL', KEYS[1], ARGV[5] .. number)
    end
end
stamp()
return now
