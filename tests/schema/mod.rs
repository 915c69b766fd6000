//! `make fuzz`: schemathesis, with all its checks, against the API's own description.

use crate::support::{Output, Site, tool};

#[tokio::test]
async fn schemathesis_finds_no_500_and_no_mismatch() {
    let site = Site::embedded();
    site.write("platform.toml", "activity.a.command = ['true']");
    let (api, mut run) = (site.serve().await, tool("schemathesis"));
    run.current_dir(&site.folder)
        .env("SCHEMATHESIS_HOOKS", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/schema/hooks.py"));
    run.args([
        "run",
        &format!("{}/openapi.json", api.url),
        "--header",
        &format!("Authorization: Bearer {}", api.token),
    ]);
    // A stream has no end to wait for.
    run.args(["--exclude-path-regex", "/live$"]).env("PYTHONDONTWRITEBYTECODE", "1");
    let output = Output::of(run, "").await;
    println!("{}{}", output.stdout, output.stderr);
    assert!(output.success);
}
