//! Hides secrets in settings that are about to be shown.

use toml::{Table, Value};

const HIDDEN: &str = "<hidden>";
/// Keys whose values, and everything under them, are secret.
const SECRET: [&str; 6] = ["secret", "consumer_key", "password", "token", "headers", "send"];

pub fn table(table: &Table) -> Table {
    table.iter().map(|(key, item)| (key.clone(), value(key, item, false))).collect()
}

fn value(key: &str, item: &Value, inside_secret: bool) -> Value {
    let secret = inside_secret || SECRET.iter().any(|word| key.ends_with(word));
    match item {
        Value::Table(table) => {
            Value::Table(table.iter().map(|(key, item)| (key.clone(), value(key, item, secret))).collect())
        }
        Value::Array(items) => Value::Array(items.iter().map(|item| value(key, item, secret)).collect()),
        Value::String(text) if text.is_empty() => item.clone(),
        _ if secret => HIDDEN.into(),
        Value::String(text) => url(text).into(),
        _ => item.clone(),
    }
}

/// Hides a URL's login and query, and the path of a web address, where services often put a key.
fn url(text: &str) -> String {
    let Some((scheme, rest)) = text.split_once("://") else { return text.into() };
    let (login, rest) = rest.rsplit_once('@').map_or((String::new(), rest), |(_, rest)| (format!("{HIDDEN}@"), rest));
    let on_the_web = scheme.ends_with("http") || scheme.ends_with("https") || scheme.starts_with("ws");
    match rest.find(|next| next == '?' || (on_the_web && next == '/')) {
        Some(end) => format!("{scheme}://{login}{}{HIDDEN}", &rest[..=end]),
        None => format!("{scheme}://{login}{rest}"),
    }
}
