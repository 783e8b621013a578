-- In a Cluster, this comes before marker.lua. A marker migrates with its slot, so it can arrive on a copy of the
-- data that lacks the deletes which it stands for. Such a marker's marks get the shard 0.
-- The field "node" says where it was last at home: a replication id and offset, and a configuration epoch.
if redis.replicate_commands then -- before Redis 5, a script couldn't otherwise write after INFO
  redis.replicate_commands()
end

-- Nothing, if the account may not ask.
local function find(reply, pattern)
  return string.match(type(reply) == 'string' and reply or '', pattern)
end

local function disown_marks()
  local fields = redis.pcall('HKEYS', KEYS[1])
  if fields.err then
    redis.pcall('UNLINK', KEYS[1])
  end
  for _, field in ipairs(fields) do
    local mark = string.gsub(redis.call('HGET', KEYS[1], field), '^(1 %d+) %x+ ', '%1 0000000000000000 ')
    redis.call('HSET', KEYS[1], field, mark)
  end
end

local function check_arrival(info)
  local id, offset = find(info, 'master_replid:(%x+)'), find(info, 'master_repl_offset:(%d+)')
  local home_id, home_offset, home_epoch = find(redis.call('HGET', KEYS[1], 'node'), '^(%x+) (%d+) (%S+)$')
  local is_other_data = home_id and home_id ~= id
  local may_write, may_be_resharded = false, false
  for i = 1, #ARGV, 3 do
    may_write = may_write or (ARGV[i + 2] ~= '' and ARGV[i + 2] ~= ARGV[i + 1])
    may_be_resharded = may_be_resharded or (ARGV[i + 2] ~= '' and ARGV[i + 1] == '*')
  end
  if not (id and offset and (may_write or is_other_data)) then
    return
  end
  local epoch = home_epoch
  if not home_id or is_other_data or may_be_resharded then
    epoch = find(redis.pcall('CLUSTER', 'NODES'), ' myself%S* %S+ %d+ %d+ (%d+) ') or '-'
  end
  -- A promoted replica knows how far it had followed. A node that takes a slot raises its epoch.
  local has_followed = is_other_data and home_id == find(info, 'master_replid2:(%x+)') and
    tonumber(home_offset) < tonumber(find(info, 'second_repl_offset:(%d+)') or 0)
  if is_other_data and not has_followed and (epoch ~= home_epoch or epoch == '-') then
    disown_marks()
  end
  redis.call('HSET', KEYS[1], 'node', id .. ' ' .. offset .. ' ' .. epoch)
end

if type(redis.pcall('HDEL', KEYS[1], '')) ~= 'table' then -- as in marker.lua, which reports the error
  check_arrival(redis.pcall('INFO', 'replication'))
end
