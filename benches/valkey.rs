//! The baseline for feeds: sorted sets in Valkey, fan-out on write, one Lua call for each post and page, and no HTTP.

use std::process::Command;

use itertools::Itertools;

use crate::{
    community::{Community, profile},
    load::CONNECTIONS,
    support::{Output, Service},
};

/// Each home holds only this many entries, which favours the baseline: the product keeps all history.
const KEPT: usize = 40;

const PAGE: &str = "
    local events, objects = {}, {}
    for i, member in ipairs(redis.call('ZREVRANGE', 'home:' .. tonumber(ARGV[1]), 0, 19)) do
        local colon = string.find(member, ':', 1, true)
        events[i], objects[i] = string.sub(member, 1, colon - 1), string.sub(member, colon + 1)
    end
    return {redis.call('MGET', unpack(events)), redis.call('MGET', unpack(objects))}";

const POST: &str = "
    local author, id = tonumber(ARGV[1]), redis.call('INCR', 'posts')
    local member = 'p' .. id .. ':u' .. author
    redis.call('SET', 'p' .. id, ARGV[2])
    for _, reader in ipairs(redis.call('SMEMBERS', 'followers:' .. author)) do
        redis.call('ZADD', 'home:' .. reader, id, member)
    end";

pub struct Valkey {
    server: Service,
    community: Community,
    connection: redis::Connection,
}

impl Valkey {
    pub async fn load(community: Community) -> Self {
        let server = Service::start("valkey", &["--appendfsync", "always", "--auto-aof-rewrite-percentage", "0"]).await;
        let mut connection = crate::support::redis_at(&server.url());
        load(community, &mut connection);
        Self { server, community, connection }
    }

    /// Pages a second.
    pub async fn pages(&mut self) -> f64 {
        self.rate(PAGE, "100000").await
    }

    /// Durable posts a second.
    pub async fn posts(&mut self) -> f64 {
        self.rate(POST, "5000").await
    }

    async fn rate(&mut self, script: &str, requests: &str) -> f64 {
        let hash: String = redis::cmd("SCRIPT").arg("LOAD").arg(script).query(&mut self.connection).unwrap();
        let mut benchmark =
            Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.services/programs/valkey/bin/valkey-benchmark"));
        benchmark.args(["--csv", "-p", &self.server.port.to_string(), "-c", &CONNECTIONS.to_string(), "-n", requests]);
        benchmark.args(["-r", &self.community.readers.to_string()]);
        benchmark.args(["EVALSHA", &hash, "0", "__rand_int__", &self.community.event(0)]);
        let csv = Output::of(benchmark, "").await.ok();
        csv.lines().last().unwrap().rsplit("\",\"").nth(6).unwrap().parse().unwrap()
    }
}

fn load(community: Community, connection: &mut redis::Connection) {
    let (mut posts, mut followers) = (vec![Vec::new(); community.users], vec![Vec::new(); community.users]);
    (0..community.posts).for_each(|post| posts[community.author(post)].push(post));
    (0..community.readers)
        .for_each(|reader| community.sources(reader).into_iter().for_each(|source| followers[source].push(reader)));
    let home = |reader: usize| {
        let newest = community.sources(reader).into_iter().flat_map(|source| &posts[source]).k_largest(KEPT);
        let members = newest.map(|post| (post, format!("p{post}:u{}", community.author(*post)))).collect_vec();
        redis::Cmd::zadd_multiple(format!("home:{reader}"), &members)
    };
    let commands = (0..community.readers)
        .flat_map(|user| [home(user), redis::Cmd::sadd(format!("followers:{user}"), &followers[user])])
        .chain((0..community.users).map(|user| redis::Cmd::set(format!("u{user}"), profile(user))))
        .chain((0..community.posts).map(|post| redis::Cmd::set(format!("p{post}"), community.event(post))))
        .chain([redis::Cmd::set("posts", community.posts)]);
    for commands in &commands.chunks(5000) {
        let mut pipeline = redis::pipe();
        commands.for_each(|command| _ = pipeline.add_command(command).ignore());
        pipeline.exec(connection).unwrap();
    }
}
