//! Real Chromium, through WebDriver. With `SCREENSHOTS` set to a folder, the tests leave pictures there.

use std::{os::unix::process::CommandExt, process::Command};

use base64::{Engine, prelude::BASE64_STANDARD};
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};

use super::{Api, Process, eventually, free_port};

pub const ENTER: &str = "\u{E007}";

pub struct Browser {
    session: Api,
    driver: Process,
    _folder: tempfile::TempDir,
}

impl Browser {
    pub async fn new() -> Self {
        let (port, folder) = (free_port(), tempfile::TempDir::new().unwrap());
        let mut driver = Process::spawn(Command::new("chromedriver").arg(format!("--port={port}")).process_group(0));
        driver.logged("started successfully").await;
        let profile = format!("--user-data-dir={}", folder.path().display());
        let loopback_only = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1";
        let args = [
            "--headless",
            "--no-sandbox",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--no-proxy-server",
            loopback_only,
            &profile,
        ];
        let wanted = json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": {"args": args}, "goog:loggingPrefs": {"browser": "ALL"}}}});
        let url = format!("http://127.0.0.1:{port}/session");
        let made = Api::new(&url, "").send("POST", "", wanted).await.ok();
        let session = Api::new(&format!("{url}/{}", made["value"]["sessionId"].as_str().unwrap()), "");
        let browser = Self { session, driver, _folder: folder };
        browser.resize(1280, 1000).await;
        browser
    }

    async fn call(&self, path: &str, body: Value) -> Value {
        self.session.send("POST", path, body).await.ok()["value"].take()
    }

    pub async fn devtools(&self, command: &str, params: Value) {
        self.call("/goog/cdp/execute", json!({"cmd": command, "params": params})).await;
    }

    pub async fn resize(&self, width: u32, height: u32) {
        let metrics = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 500});
        self.devtools("Emulation.setDeviceMetricsOverride", metrics).await;
    }

    pub async fn open(&self, url: &str) {
        self.call("/url", json!({"url": url})).await;
    }

    pub async fn value(&self, expression: &str) -> Value {
        self.call("/execute/sync", json!({"script": format!("return {expression}"), "args": []})).await
    }

    /// Waits until the page shows `text`.
    pub async fn shows(&self, text: &str) {
        self.until(&format!("document.body.innerText.includes({})", json!(text))).await;
    }

    pub async fn until(&self, condition: &str) {
        eventually(condition, async || self.value(&format!("Boolean({condition})")).await == true).await;
    }

    async fn element(&self, selector: &str) -> String {
        let find = format!("document.querySelector({})", json!(selector));
        self.until(&format!("{find}?.checkVisibility()")).await;
        format!("/element/{}", self.value(&find).await.as_object().unwrap().values().next().unwrap().as_str().unwrap())
    }

    pub async fn click(&self, selector: &str) {
        self.call(&format!("{}/click", self.element(selector).await), json!({})).await;
    }

    pub async fn fill(&self, selector: &str, keys: &str) {
        let element = self.element(selector).await;
        self.call(&format!("{element}/clear"), json!({})).await;
        self.call(&format!("{element}/value"), json!({"text": keys})).await;
    }

    /// Presses a key, wherever the focus is.
    pub async fn press(&self, key: &str) {
        let strokes = ["keyDown", "keyUp"].map(|stroke| json!({"type": stroke, "value": key}));
        self.call("/actions", json!({"actions": [{"type": "key", "id": "keys", "actions": strokes}]})).await;
    }

    /// Checks that nothing is wider than the screen, and that no script has failed or been refused.
    pub async fn look(&self, name: &str) {
        if let Some(folder) = std::env::var_os("SCREENSHOTS") {
            let png =
                BASE64_STANDARD.decode(self.session.get("/screenshot").await.ok()["value"].as_str().unwrap()).unwrap();
            std::fs::write(std::path::Path::new(&folder).join(format!("{name}.png")), png).unwrap();
        }
        assert_eq!(
            self.value("document.documentElement.scrollWidth - document.documentElement.clientWidth").await,
            0,
            "{name}"
        );
        let log = self.call("/se/log", json!({"type": "browser"})).await;
        assert!(
            log.as_array().unwrap().iter().all(|entry| entry["source"] == "network" || entry["level"] != "SEVERE"),
            "{log}"
        );
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_raw(self.driver.id() as i32).unwrap(), Signal::KILL);
    }
}
