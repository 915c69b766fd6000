std = "lua51"
files["src"] = { read_globals = { "redis", "cjson", "cmsgpack", "KEYS", "ARGV" } }
files["benches"] = { read_globals = { "wrk" }, globals = { "init", "request" } }
