-- For wrk. Arguments: the number of users, the percentage of posts, a page's path with %d for the user, a post's text.
-- Requests are made beforehand, since wrk shares the cores with what it measures.
local pages, posts, percent = {}, {}, 0

function init(args)
  percent = tonumber(args[2])
  local post = '{"kind":"post","timelines":["u%d"],"objects":{"author":"u%d"},"data":{"text":"%s"}}'
  for user = 0, args[1] - 1 do
    pages[user + 1] = wrk.format("GET", args[3]:format(user))
  end
  for user = 0, percent > 0 and args[1] - 1 or -1 do
    posts[user + 1] = wrk.format("POST", "/v1/events", nil, post:format(user, user, args[4]))
  end
  math.randomseed(os.time())
end

function request()
  local requests = math.random(100) <= percent and posts or pages
  return requests[math.random(#requests)]
end
