-- The Redis store's operations. KEYS[1] is the prefix, whose hash tag keeps every key in one slot.
--
--   row:<key>               string: the row's fields, joined by NUL
--   body:<id>               hash: refs, meta, data
--   status:<box>:<status>   sorted set by `at` of "key NUL queue NUL type", so that a filter reads no rows
--   due:<box>:<queue>       sorted set of keys by `due`
--   queues:<box>            sorted set of queues by their earliest `due`
--   names:<box>             sorted set of "name NUL key", ordered by its text
--
-- Running an operation twice does no harm: a row that already has the new version counts as written.

local prefix = KEYS[1]
local call = redis.call
local operations = {}

local function parse(row)
  -- key, box, queue, type, alias, at, body, status, due, version; the document follows.
  return struct.unpack('ssssssssss', row)
end

local function names(key, alias)
  local members = {}
  local name = string.match(key, '^([^~]*)~')
  if name and name ~= 'event' then members[1] = name .. '\0' .. key end
  if alias ~= '' then members[#members + 1] = alias .. '\0' .. key end
  return members
end

-- Index changes are gathered, and made with one command for each sorted set.
local pending, moved_queues = {}, {}

local function later(command, set, first, second)
  local id = command .. set
  local batch = pending[id]
  if not batch then
    batch = {command, prefix .. set}
    pending[id] = batch
  end
  batch[#batch + 1] = first
  batch[#batch + 1] = second
  if #batch > 2000 then
    call(unpack(batch))
    pending[id] = nil
  end
end

local function flush()
  for _, batch in pairs(pending) do call(unpack(batch)) end
  for set, owner in pairs(moved_queues) do
    local head = call('ZRANGE', prefix .. set, 0, 0, 'WITHSCORES')
    if head[1] then
      call('ZADD', prefix .. 'queues:' .. owner[1], head[2], owner[2])
    else
      call('ZREM', prefix .. 'queues:' .. owner[1], owner[2])
    end
  end
end

local function schedule(box, queue, key, due)
  local set = 'due:' .. box .. ':' .. queue
  moved_queues[set] = moved_queues[set] or {box, queue}
  if due == '' then later('ZREM', set, key) else later('ZADD', set, due, key) end
end

-- ARGV: the number of bodies; id, meta and data of each; then for each row its expected version ('' to insert) and
-- its value. Returns the key and the present value of each row that was not written.
function operations.write()
  local first_row = 3 + 3 * tonumber(ARGV[2])
  local refused, references = {}, {}
  for i = first_row, #ARGV, 2 do
    local key, box, queue, type, alias, at, body, status, due, version = parse(ARGV[i + 1])
    local old = call('GET', prefix .. 'row:' .. key)
    local old_status, old_due, old_version = nil, '', ''
    if old then old_status, old_due, old_version = select(8, parse(old)) end
    if old_version == ARGV[i] then
      call('SET', prefix .. 'row:' .. key, ARGV[i + 1])
      if status ~= old_status then
        local member = key .. '\0' .. queue .. '\0' .. type
        if old then later('ZREM', 'status:' .. box .. ':' .. old_status, member) end
        later('ZADD', 'status:' .. box .. ':' .. status, at, member)
      end
      if due ~= '' or old_due ~= '' then schedule(box, queue, key, due) end
      if not old then
        for _, member in ipairs(names(key, alias)) do later('ZADD', 'names:' .. box, '0', member) end
        if body ~= '' then references[body] = (references[body] or 0) + 1 end
      end
    elseif old_version ~= version then
      refused[#refused + 1] = key
      refused[#refused + 1] = old
    end
  end
  for i = 3, first_row - 1, 3 do
    if references[ARGV[i]] then
      local body = prefix .. 'body:' .. ARGV[i]
      call('HSET', body, 'meta', ARGV[i + 1], 'data', ARGV[i + 2])
      call('HINCRBY', body, 'refs', references[ARGV[i]])
    end
  end
  return refused
end

-- ARGV: box, now, a later time, then each queue and its quota. Returns the due rows, and hides them from other
-- workers until the later time, by which the caller will have written its claim or died.
function operations.reserve()
  local rows = {}
  for i = 5, #ARGV, 2 do
    local set = prefix .. 'due:' .. ARGV[2] .. ':' .. ARGV[i]
    for _, key in ipairs(call('ZRANGEBYSCORE', set, '-inf', ARGV[3], 'LIMIT', 0, ARGV[i + 1])) do
      local row = call('GET', prefix .. 'row:' .. key)
      schedule(ARGV[2], ARGV[i], key, row and ARGV[4] or '')
      if row then rows[#rows + 1] = row end
    end
  end
  return rows
end

-- ARGV: the ids. Returns id, meta and data of each body that exists.
function operations.bodies()
  local found = {}
  for i = 2, #ARGV do
    local body = call('HMGET', prefix .. 'body:' .. ARGV[i], 'meta', 'data')
    if body[1] then found[#found + 1] = {ARGV[i], body[1], body[2]} end
  end
  return found
end

-- ARGV: a status set, the latest and earliest score, an offset, a page size, and a queue and a type ('*' for any,
-- else '=' and the text). Returns how many members it read, the last one's score, and the score and key of each match.
function operations.scan()
  local set = prefix .. ARGV[2]
  local members = call('ZREVRANGEBYSCORE', set, ARGV[3], ARGV[4], 'LIMIT', ARGV[5], ARGV[6])
  local queue = ARGV[7] ~= '*' and '\0' .. string.sub(ARGV[7], 2) .. '\0'
  local type = ARGV[8] ~= '*' and '\0' .. string.sub(ARGV[8], 2)
  local matches = {}
  for _, member in ipairs(members) do
    if (not queue or string.find(member, queue, 1, true)) and (not type or string.sub(member, -#type) == type) then
      matches[#matches + 1] = {call('ZSCORE', set, member), (struct.unpack('s', member))}
    end
  end
  return {#members, #members > 0 and call('ZSCORE', set, members[#members]), matches}
end

-- ARGV: for each row its key, its expected version, and its pruned value ('' to delete it). Returns how many changed.
function operations.prune()
  local count = 0
  for i = 2, #ARGV, 3 do
    local old = call('GET', prefix .. 'row:' .. ARGV[i])
    if old then
      local key, box, queue, type, alias, at, body, status, due, version = parse(old)
      if version == ARGV[i + 1] then
        local member = key .. '\0' .. queue .. '\0' .. type
        count = count + 1
        call('ZREM', prefix .. 'status:' .. box .. ':' .. status, member)
        if ARGV[i + 2] == '' then
          call('DEL', prefix .. 'row:' .. key)
          for _, name in ipairs(names(key, alias)) do later('ZREM', 'names:' .. box, name) end
          if due ~= '' then schedule(box, queue, key, '') end
        else
          call('SET', prefix .. 'row:' .. key, ARGV[i + 2])
          later('ZADD', 'status:' .. box .. ':pruned', at, member)
        end
        if body ~= '' and call('HINCRBY', prefix .. 'body:' .. body, 'refs', -1) <= 0 then
          call('DEL', prefix .. 'body:' .. body)
        end
      end
    end
  end
  return count
end

local result = operations[ARGV[1]]()
flush()
return result
