-- Returns the id of the server that holds KEYS[1], unless that is the last of ARGV. Otherwise it goes on to the
-- script that has been appended, with the other arguments.
if redis.replicate_commands then -- before Redis 5, a script couldn't otherwise write after INFO
  redis.replicate_commands()
end
local server = string.match(redis.call('INFO', 'server'), 'run_id:(%w+)')
if server ~= table.remove(ARGV) then
  return server
end
