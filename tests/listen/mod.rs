//! `platform listen` and `platform publish`.

mod settings;

#[path = "."]
mod on_servers {
    mod actions;
    mod delivery;
    mod own_servers;
    mod publishing;
    mod relay;
}

/// A subscriber whose command adds each body to the file NAME.log, then runs `script` with it in `$body`.
fn recorder(name: &str, pattern: &str, more: &str, script: &str) -> String {
    format!(
        r#"[subscriber.{name}]
        subscribes_to = "{pattern}"
        retry_delay = "50ms"
        action.command = ["sh", "-c", 'body=$(cat); echo "$body" >> {name}.log; {script}']
        {more}
        "#
    )
}
