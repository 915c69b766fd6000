//! What `config check` finds in subscribers and activities, with no server.

use crate::support::Site;

#[tokio::test]
async fn a_mistake_in_an_action_or_a_template_is_found_before_anything_runs() {
    let site = Site::embedded();
    let subscriber = |rest: &str| format!("[subscriber.s]\nsubscribes_to = \"a.*\"\n{rest}");
    let cases = [
        (subscriber("action.publish = \"{{ payload.\""), "syntax error"),
        (subscriber("action.publish = \"b\"\nwhen = \"paylod.x\""), "did you mean `payload`?"),
        (subscriber("action.pubish = \"b\""), "did you mean `publish`?"),
        (subscriber("action.feed.event = { timelines = [\"t\"] }"), "needs a `key`"),
        (subscriber("action.feed.event = { key = \"k\", timeline = \"t\" }"), "did you mean `timelines`?"),
        (subscriber("action.feed.delete_objet = { key = \"k\" }"), "did you mean `delete_object`?"),
        (subscriber("action.feed.object = { key = \"k\", data = { a = [\"{% if %}\"] } }"), "syntax error"),
        (subscriber("action.handler = \"greet\""), "no handler \"greet\""),
        (subscriber("action.webhook = { url = \"http://127.0.0.1/\", secret = \"short\" }"), "24 or more bytes"),
        (subscriber("action.command = [\"true\"]\nordered = true\nattempts = 50"), "30 minutes"),
        (subscriber("action.command = \"sh -c true\""), "expected a sequence"),
        ("[activity.a]\ncommand = [\"true\"]\npoll = \"http://127.0.0.1/\"".into(), "exactly one of"),
        ("[activity.a]\ncommand = [\"echo\", \"{{ args[0] }}\"]\nautostart = true".into(), "undefined"),
        ("[activity.a]\ncommand = [\"true\"]\naction.publish = \"a\"".into(), "needs AMQP_HOST"),
    ];
    for (settings, message) in cases {
        site.write("platform.toml", settings);
        site.run("config check").await.fails_with(message);
    }
}
