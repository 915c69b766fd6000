// The panels of activities, subscribers and sources.

import { age, api, code, empty, html, reporting, soft, table } from "./common.js";

const REFRESH_MS = 2000;
const number = (count) => count.toLocaleString("en");

/** Shows what `render` makes of `path`, and keeps it current. Gives a function that refreshes it at once. */
async function watch(panel, signal, path, render) {
  const view = html("div");
  let last;
  async function refresh() {
    const next = render(await api(path, { signal }));
    if (next.outerHTML === last) return;
    // A keyboard user keeps their place.
    const place = [...view.querySelectorAll("button")].indexOf(document.activeElement);
    last = next.outerHTML;
    view.replaceChildren(next);
    view.querySelectorAll("button")[place]?.focus();
  }
  const stale = soft();
  panel.append(view, stale);
  const note = (text) => (stale.textContent = text);
  const timer = setInterval(() => refresh().then(() => note(""), (error) => note(`Not up to date: ${error.message}`)), REFRESH_MS);
  signal.addEventListener("abort", () => clearInterval(timer));
  await refresh();
  return refresh;
}

function duration(seconds) {
  const [unit, length] = Object.entries({ d: 86400, h: 3600, min: 60 }).find(([, size]) => seconds >= size) ?? ["s", 1];
  return `${Math.floor(seconds / length)} ${unit}`;
}

export async function activities(panel, signal) {
  const { declared } = await api("v1/activities", { signal });
  const name = html("select", { id: "activity" }, declared.map((option) => html("option", {}, option)));
  const args = html("input", { id: "args", placeholder: '[42, "a"]' });
  const kwargs = html("input", { id: "kwargs", placeholder: '{"site": "example.com"}' });
  const send = async (path, instance) => {
    await api(path, { method: "POST", body: instance });
    await refresh();
  };
  const start = () => send("v1/activities", `{"name": ${JSON.stringify(name.value)}, "args": ${args.value || "[]"}, "kwargs": ${kwargs.value || "{}"}}`);
  const fields = [html("label", {}, "Activity", name), html("label", { class: "grow" }, "Arguments, as JSON", args), html("label", { class: "grow" }, "Keyword arguments", kwargs)];
  if (declared.length) panel.append(html("form", { class: "row", submit: reporting(start) }, fields, html("button", { class: "primary" }, "Start")));

  const row = (listed) => {
    const instance = JSON.stringify({ name: listed.name, args: listed.args, kwargs: listed.kwargs });
    const words = [...listed.args.map((value) => JSON.stringify(value)), ...Object.entries(listed.kwargs).map(([key, value]) => `${key}=${JSON.stringify(value)}`)];
    return [
      [html("strong", {}, listed.name), " ", code(words.join(" "))],
      html("span", { class: listed.state === "running" ? "good" : "bad" }, listed.state),
      soft(listed.runner),
      listed.uptime_seconds !== null && duration(listed.uptime_seconds),
      listed.restarts,
      soft(listed.last_error),
      html("button", { click: reporting(() => send("v1/activities/stop", instance)) }, "Stop"),
    ];
  };
  const refresh = await watch(panel, signal, "v1/activities", ({ activities: all }) =>
    all.length
      ? table(["Instance", "State", "Runner", "Uptime", "Restarts", "Last error", ""], all.map(row))
      : empty("Nothing is running", declared.length ? "Start an activity above." : ["Declare one in an ", code("[activity.NAME]"), " table."]),
  );
}

export async function subscribers(panel, signal) {
  const details = html("div", { id: "parked" });
  const path = (name) => `v1/subscribers/${encodeURIComponent(name)}`;
  const message = ({ routing_key: key, failed_at: failed, attempts, reason, body }) => {
    const byline = html("div", { class: "byline" }, html("strong", {}, key), soft(`attempt ${attempts}`), failed && age(failed));
    return html("li", {}, byline, html("p", { class: "bad" }, reason), html("pre", {}, body.slice(0, 2000)));
  };
  async function showParked(name) {
    const { count, messages } = await api(`${path(name)}/parked`, { signal });
    details.replaceChildren(html("h2", {}, `The oldest ${messages.length} of ${count} parked by ${name}`), html("ol", { class: "items" }, messages.map(message)));
  }
  async function replay(name) {
    const { replayed } = await api(`${path(name)}/replay`, { method: "POST" });
    details.replaceChildren(html("p", { role: "status" }, `${replayed} replayed to ${name}.`));
    await refresh();
  }
  const row = ({ name, consumers, backlog, parked }) => [
    html("strong", {}, name),
    html("span", { class: consumers ? "good" : "bad" }, consumers || "none"),
    number(backlog),
    html("span", { class: parked > 0 && "bad" }, number(parked)),
    parked > 0 && [html("button", { click: reporting(() => showParked(name)) }, "Show parked"), html("button", { click: reporting(() => replay(name)) }, "Replay")],
  ];
  const refresh = await watch(panel, signal, "v1/subscribers", ({ subscribers: all }) =>
    all.length
      ? table(["Subscriber", "Consumers", "Backlog", "Parked", ""], all.map(row))
      : empty("No subscribers", "Set ", code("AMQP_HOST"), ", and declare one in a ", code("[subscriber.NAME]"), " table."),
  );
  panel.append(details);
}

export async function sources(panel, signal) {
  const gap = ({ from, to }) => html("div", { class: "soft" }, `${new Date(from).toLocaleString()}, for ${duration((new Date(to) - new Date(from)) / 1000)}`);
  const row = ({ name, updated_at: updated, account }) => [
    html("strong", {}, name),
    updated ? age(updated) : soft("never"),
    ...["read", "stored", "duplicates", "without_location", "notices", "unreadable"].map((count) => number(account[count])),
    account.gaps.slice(-3).map(gap),
  ];
  await watch(panel, signal, "v1/sources", ({ sources: all }) =>
    all.length
      ? table(["Source", "Last taken in", "Read", "Stored", "Duplicates", "No location", "Notices", "Unreadable", "Latest gaps"], all.map(row))
      : empty("No source has run", "Try ", code("platform ingest demo"), "."),
  );
}
