//! Hides secrets in settings that are about to be shown, and in the errors about them.

use toml::{Table, Value};

const HIDDEN: &str = "<hidden>";
/// Keys whose values, and everything under them, are secret.
const SECRET: [&str; 6] = ["secret", "consumer_key", "password", "token", "headers", "send"];
/// Keys whose values are addresses, even those that are not well formed.
const ADDRESS: [&str; 4] = ["url", "poll", "websocket", "webhook"];

pub fn table(table: &Table) -> Table {
    table.iter().map(|(key, item)| (key.clone(), value(key, item, false))).collect()
}

fn value(key: &str, item: &Value, inside_secret: bool) -> Value {
    let secret = inside_secret || SECRET.iter().any(|word| key.ends_with(word));
    match item {
        Value::Table(table) => {
            Value::Table(table.iter().map(|(key, item)| (key.clone(), value(key, item, secret))).collect())
        }
        Value::Array(items) => {
            // Any of a command's arguments may be a password.
            let is_argument = |index| key == "command" && index > 0;
            items
                .iter()
                .enumerate()
                .map(|(index, item)| value(key, item, secret || is_argument(index)))
                .collect::<Vec<_>>()
                .into()
        }
        Value::String(text) if text.is_empty() => item.clone(),
        _ if secret => HIDDEN.into(),
        Value::String(text) => match text.split_once("://") {
            Some((scheme, rest)) if scheme.chars().all(|next| next.is_ascii_alphabetic() || next == '+') => {
                format!("{scheme}://{}", address(scheme, rest)).into()
            }
            None if !ADDRESS.contains(&key) => item.clone(),
            _ => HIDDEN.into(),
        },
        _ => item.clone(),
    }
}

/// Hides the login and the query, and the path of a web address, where services often put a key.
fn address(scheme: &str, rest: &str) -> String {
    let (login, place) = match rest.rsplit_once('@') {
        // The `@` may end a password that was not escaped, or be in the query.
        Some((login, _)) if login.contains(['/', '?', '#']) => return HIDDEN.into(),
        Some((_, place)) => (format!("{HIDDEN}@"), place),
        None => (String::new(), rest),
    };
    let on_the_web = scheme.starts_with("http") || scheme.starts_with("ws");
    match place.find(|next| "?#".contains(next) || (on_the_web && next == '/')) {
        Some(end) => format!("{login}{}{HIDDEN}", &place[..=end]),
        None => format!("{login}{place}"),
    }
}

/// Leaves the value out of serde's `invalid type: string "…", expected a table`.
pub fn error(message: &str) -> String {
    let parts = message.strip_prefix("invalid type: ").and_then(|rest| rest.rsplit_once(", expected "));
    parts.map_or(message.into(), |(found, expected)| {
        format!("invalid type: {}, expected {expected}", found.split(['"', '`']).next().unwrap_or_default().trim_end())
    })
}
