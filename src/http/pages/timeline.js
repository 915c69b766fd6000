// Reads a timeline, and keeps it current from its live stream.

import { age, api, code, empty, html, parse, reporting, soft } from "./common.js";

/** Live events push the oldest off the page past this many. */
const MOST = 500;

export async function timeline(panel, signal, name) {
  const input = html("input", { id: "name", value: name, placeholder: "Empty: the newest events of all timelines" });
  const submit = reporting(() => (location.hash = `timeline/${encodeURIComponent(input.value)}`));
  const state = html("p", { id: "state", class: "soft", role: "status" });
  const list = html("div", { id: "events" });
  const path = name ? `v1/timelines/${encodeURIComponent(name)}` : "v1/events";
  const older = html("button", { hidden: "", click: reporting(() => load(next)) }, "Show older");
  const form = html("form", { class: "row", submit }, html("label", { class: "grow" }, "Timeline", input), html("button", { class: "primary" }, "Read"));
  panel.append(form, state, list, older);

  let events = new Map();
  let next;
  // Changes are applied one at a time, so none can be overtaken by a page that was read before it.
  let turn = Promise.resolve();
  const inTurn = (work) => (message) => (turn = turn.then(reporting(() => work(message))));

  function draw(fresh) {
    const sorted = [...events.values()].sort((a, b) => new Date(b.time) - new Date(a.time));
    const advice = name ? "Events appear here as they are written." : ["Write one with ", code("POST /v1/events"), "."];
    list.replaceChildren(sorted.length ? html("ol", { class: "items" }, sorted.map((event) => item(event, fresh))) : empty("No events", advice));
    older.hidden = !next;
    return sorted;
  }

  async function load(cursor) {
    const page = await api(`${path}?cursor=${cursor ?? ""}`, { signal });
    if (!cursor) events = new Map();
    page.events.forEach((event) => events.set(event.key, event));
    next = page.next;
    draw();
  }

  function put({ data }) {
    const event = parse(data);
    events.set(event.key, event);
    if (draw(event.key).length > MOST) return load();
  }

  function remove({ data }) {
    events.delete(parse(data).key);
    draw();
  }

  async function refreshParents({ data }) {
    for (const key of parse(data).parents.filter((parent) => events.has(parent))) {
      events.set(key, await api(`v1/events/${encodeURIComponent(key)}`, { signal }).catch(() => events.get(key)));
      draw(key);
    }
  }

  if (!name) return load();
  const stream = new EventSource(`${path}/live`);
  signal.addEventListener("abort", () => stream.close());
  const on = (names, work) => names.forEach((type) => stream.addEventListener(type, inTurn(work)));
  on(["create", "update"], put);
  on(["delete"], remove);
  on(["subevent.create", "subevent.update", "subevent.delete"], refreshParents);
  on(["reload", "subscribe", "unsubscribe"], () => load());
  stream.addEventListener("open", inTurn(() => load()), { once: true });
  stream.onopen = () => state.replaceChildren(html("span", { class: "good" }, "● Live"));
  stream.onerror = () => (state.textContent = stream.readyState === EventSource.CLOSED ? "Not live. Reload the page." : "Reconnecting…");
}

function item(event, fresh) {
  const counts = Object.entries(event.subevent_counts).map(([kind, count]) => soft(`${count} × ${kind}`));
  const links = event.timelines.slice(0, 5).map((name) => html("a", { href: `#timeline/${encodeURIComponent(name)}` }, name));
  const text = typeof event.data.text === "string" ? html("p", { dir: "auto" }, event.data.text) : html("pre", {}, JSON.stringify(event.data));
  const details = html("details", {}, html("summary", { class: "soft" }, event.key), html("pre", {}, JSON.stringify(event, null, 2)));
  const byline = html("div", { class: "byline" }, html("strong", {}, event.kind), links, counts, age(event.time));
  return html("li", { class: event.key === fresh && "fresh" }, byline, text, details);
}
