//! The nearby page and the console.

use serde_json::json;

use crate::support::{Browser, Bus, ENTER, Site, eventually, lines, tweet};

#[tokio::test]
async fn the_cookie_signs_only_the_consoles_own_requests() {
    let site = Site::embedded();
    let api = site.serve().await;
    api.with_token(&site.token("--read a").await).send("POST", "/v1/session", "").await.is(403);
    let answer = api.send("POST", "/v1/session", "").await;
    let (cookie, flags) = answer.headers["set-cookie"].to_str().unwrap().split_once(';').unwrap();
    assert!(flags.contains("HttpOnly") && flags.contains("SameSite=Strict"));
    let console = ("x-platform-console", "1");
    for (headers, status) in
        [(vec![], 403), (vec![console, ("sec-fetch-site", "same-site")], 403), (vec![console], 201)]
    {
        let request = api.client.post(format!("{}/v1/events", api.url)).header("cookie", cookie).body("{}");
        assert_eq!(
            headers
                .into_iter()
                .fold(request, |request, (name, value)| request.header(name, value))
                .send()
                .await
                .unwrap()
                .status(),
            status
        );
    }
}

#[tokio::test]
async fn a_public_nearby_page_opens_the_search_and_nothing_else() {
    let site = Site::embedded();
    let server = site.serve_with(&[("PLATFORM_HTTP_PUBLIC_NEARBY", "true")]).await;
    for (path, status) in [
        ("/", 200),
        ("/v1/nearby?lat=1&lon=2", 200),
        ("/v1/nearby/overview", 200),
        ("/v1/events", 401),
        ("/v1/sources", 401),
    ] {
        server.with_token("").get(path).await.is(status);
    }
}

mod in_chromium {
    use super::*;

    #[tokio::test]
    async fn the_nearby_page_searches_by_text_map_location_and_keyboard() {
        let (site, browser) = (Site::embedded(), Browser::new().await);
        let server = site.serve().await;
        browser.open(&server.url).await;
        browser.fill("#token", &format!("wrong{ENTER}")).await;
        browser.shows("not an HS256 JWT").await;
        browser.look("sign-in").await;
        browser.fill("#token", &format!("{}{ENTER}", server.token)).await;
        browser.shows("No posts yet").await;

        let demo = crate::support::Process::spawn(&mut site.command("ingest demo"));
        eventually("the demo had begun", async || site.run("posts export").await.ok().lines().count() > 800).await;
        drop(demo);
        let mut hostile = tweet(1, 10.0, 20.0);
        (hostile["text"], hostile["user"]["name"]) = (json!("<img src=x onerror=alert(1)>"), json!("<b>Bold</b>"));
        site.pipe("ingest -", lines([hostile])).await.ok();
        eventually("the overview was fresh", async || {
            server.get("/v1/nearby/overview").await.ok()["spots"][8].is_object()
        })
        .await;
        browser.open(&server.url).await;
        browser.shows("Orange spots").await;
        browser.until("performance.getEntriesByName(location.origin + '/assets/land.svg').length").await;
        browser.look("world").await;

        for typed in [
            "10, 20",
            "(10.0 20.0)",
            "10°0′0″N 20°0′0″E",
            "20 E, 10 N",
            "10,0; 20,0",
            "https://maps.example/@10.0,20.0,15z",
        ] {
            browser.value("history.replaceState(null, '', '/')").await;
            browser.fill("#where", &format!("{typed}{ENTER}")).await;
            browser.until("location.search === '?lat=10&lon=20'").await;
        }
        browser.shows("<img src=x onerror=alert(1)>").await;
        assert_eq!(browser.value("document.querySelectorAll('#results img, #results b').length").await, 0);
        browser.fill("#where", &format!("-97.7, 30.2{ENTER}")).await;
        browser.shows("The latitude comes first").await;

        browser.fill("#where", &format!("31, -97{ENTER}")).await;
        browser.shows("Nothing was said here").await;
        browser.look("empty").await;
        browser.devtools("Browser.grantPermissions", json!({"permissions": ["geolocation"]})).await;
        browser
            .devtools(
                "Emulation.setGeolocationOverride",
                json!({"latitude": 30.2672, "longitude": -97.7431, "accuracy": 1}),
            )
            .await;
        browser.click("#locate").await;
        browser.shows("The first 50 posts").await;
        assert_eq!(browser.value("document.querySelectorAll('#rings .post').length").await, 50);
        browser.look("nearby").await;
        browser.click("#more").await;
        browser
            .until("document.querySelectorAll('#results li').length > 50 && document.querySelector('#rings .lit')")
            .await;

        browser.click("#spots [cx^='19.'], #spots [cx^='20']").await;
        browser.shows("<b>Bold</b>").await;
        browser.value("document.querySelector(`#spots [cx^='151']`).focus()").await;
        browser.press(ENTER).await;
        browser.until("location.search.includes('lon=151')").await;
        browser.value("history.back()").await;
        browser.shows("<b>Bold</b>").await;

        browser.resize(375, 1100).await;
        browser
            .devtools(
                "Emulation.setEmulatedMedia",
                json!({"features": [{"name": "prefers-color-scheme", "value": "dark"}]}),
            )
            .await;
        browser.open(&format!("{}/?lat=52.52&lon=13.405", server.url)).await;
        browser.shows("The first 50 posts").await;
        browser.look("phone").await;
        assert_eq!(
            browser
                .value("performance.getEntriesByType('resource').every(({ name }) => name.startsWith(location.origin))")
                .await,
            true
        );
    }

    mod on_servers {
        use super::*;

        #[tokio::test]
        async fn the_console_watches_a_timeline_starts_and_stops_and_replays() {
            let settings = r#"activity.sleeper.command = ["sleep", "{{ args[0] }}"]
                subscriber.picky = { subscribes_to = "job", attempts = 1, action.command = ["sh", "-c", "cat mended && echo >> done"] }"#;
            let (bus, browser) = (Bus::new(settings), Browser::new().await);
            let (api, _listener, _runner) = (bus.serve().await, bus.listen().await, bus.start("activities", &[]));
            browser.open(&format!("{}/console#token={}", api.url, api.token)).await;
            browser.fill("#name", &format!("home/ü{ENTER}")).await;
            browser.shows("● Live").await;
            assert_eq!(browser.value("location.href.includes('token') || document.cookie").await, "");
            api.post(json!({"key": "p", "kind": "post", "timelines": ["home/ü"], "data": {"text": "<i>Hello</i>"}}))
                .await;
            api.post(json!({"kind": "like", "parents": ["p"]})).await;
            browser.shows("1 × like").await;
            browser.shows("<i>Hello</i>").await;
            browser.look("console-timeline").await;
            api.delete("/v1/events/p").await.is(204);
            browser.shows("No events").await;

            browser.click("[href='#activities']").await;
            browser.fill("#args", &format!("[9007199254740993]{ENTER}")).await;
            browser.until("document.querySelector('td .good')").await;
            browser.look("console-activities").await;
            browser.value("document.querySelector('td button').click()").await;
            browser.shows("Nothing is running").await;

            bus.publish([("job", json!({"n": 1}))]).await;
            browser.click("[href='#subscribers']").await;
            browser.shows("Show parked").await;
            browser.click("td button").await;
            browser.shows(r#"{"n":1}"#).await;
            browser.look("console-subscribers").await;
            bus.write("mended", "");
            bus.parked("picky", 1).await;
            browser.until("document.querySelector('td button + button')?.click() ?? document.body.innerText.includes('replayed')").await;
            bus.lines("done", 1).await;

            bus.pipe("ingest -", lines([tweet(1, 1.0, 1.0)])).await.ok();
            browser.click("[href='#sources']").await;
            browser.shows("files").await;
            browser.look("console-sources").await;
            browser.click("[href='#api']").await;
            browser.shows("/v1/nearby").await;
            browser.value("document.querySelectorAll('details')[1].open = true").await;
            browser.look("console-api").await;
            browser.click("#sign-out").await;
            browser.shows("Sign in").await;
        }
    }
}
