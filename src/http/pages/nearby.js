// The nearby page. The address holds the search, and everything on the page follows from it.

import { age, api, byId, code, empty, followLink, html, reporting, soft } from "./common.js";
import { parsePoint } from "./coordinates.js";
import { drawRings, drawWorld, kilometres, movePin, offset } from "./maps.js";

const DAY = 86400000;

let overview;
let search;
let asking = new AbortController();

function go(point) {
  const query = new URLSearchParams(point);
  const [since, until] = [byId("since").valueAsDate, byId("until").valueAsDate];
  const rings = new URLSearchParams(location.search).get("rings");
  if (since) query.set("since", since.toISOString());
  // The last day is included.
  if (until) query.set("until", new Date(until.getTime() + DAY).toISOString());
  if (rings) query.set("rings", rings);
  history.pushState(null, "", `?${query}`);
  return show();
}

const pick = (point) => reporting(() => go(point))();

async function show() {
  const address = new URLSearchParams(location.search);
  const query = new URLSearchParams([...address].filter(([name]) => ["lat", "lon", "rings", "since", "until"].includes(name)));
  const centre = query.has("lat") ? { lat: Number(query.get("lat")), lon: Number(query.get("lon")) } : undefined;
  byId("where").value = centre ? `${centre.lat}, ${centre.lon}` : "";
  byId("since").valueAsNumber = Date.parse(query.get("since"));
  byId("until").valueAsNumber = Date.parse(query.get("until")) - 1;
  document.title = centre ? `Near ${byId("where").value}` : "Nearby";
  asking.abort();
  search = { query, centre, posts: [], rings: query.get("rings")?.split(",").map(Number) ?? overview.rings_km };
  if (centre) await more();
  else draw();
}

async function more() {
  asking.abort();
  asking = new AbortController();
  const page = await api(`v1/nearby?${search.query}&cursor=${search.next ?? ""}`, { signal: asking.signal });
  search.posts.push(...page.events);
  search.next = page.next;
  // Beside a very busy spot, a page can end early and be empty.
  if (page.next && !page.events.length) return more();
  search.zoom = search.posts.at(-1)?.tier_km ?? search.rings.at(-1);
  draw();
}

function draw() {
  const { centre, posts, rings, next } = search;
  byId("view").classList.toggle("searched", Boolean(centre));
  byId("near").hidden = !centre;
  byId("more").hidden = !next;
  movePin(centre);
  if (!centre) {
    byId("summary").textContent = "";
    return;
  }
  const count = `${next ? "The first " : ""}${posts.length || "No"} ${posts.length === 1 ? "post" : "posts"}`;
  byId("summary").textContent = `${count} within ${kilometres(rings.at(-1))}${posts.length > 1 ? ", newest first in each ring" : ""}`;
  const items = posts.map(item);
  const groups = rings.flatMap((km, index) => {
    const own = items.filter((_, at) => posts[at].tier_km === km);
    const title = index ? `${kilometres(rings[index - 1])} to ${kilometres(km)}` : `Within ${kilometres(km)}`;
    return own.length ? [html("h2", {}, title), html("ol", { class: "items" }, own)] : [];
  });
  byId("results").replaceChildren(...(posts.length ? groups : [nothing()]));
  const button = (km) => html("button", { click: () => zoom(km, items) }, kilometres(km));
  byId("zoom").replaceChildren(...rings.map(button));
  zoom(search.zoom, items);
}

/** Draws the rings, and ties each dot to its item. */
function zoom(km, items) {
  [...byId("zoom").children].forEach((button, index) => button.setAttribute("aria-pressed", search.rings[index] === km));
  drawRings({ ...search, zoom: km, tiles: overview.tiles }).forEach((dot, index) => {
    const entry = items[index];
    const light = (on) => () => [dot, entry].forEach((node) => node.classList.toggle("lit", on));
    dot.onmouseenter = entry.onmouseenter = entry.onfocus = light(true);
    dot.onmouseleave = entry.onmouseleave = entry.onblur = light(false);
    dot.onclick = () => entry.focus();
  });
}

function item({ data, objects: { author }, time, distance_m: metres, approximate }) {
  const { name, handle } = author?.data ?? {};
  const link = /^https?:\/\//.test(data.url) && html("a", { href: data.url, target: "_blank", rel: "noopener noreferrer" }, "Open");
  const distance = `${approximate ? "about " : ""}${kilometres(metres / 1000)}`;
  const who = html("strong", {}, html("bdi", {}, name || (handle ? `@${handle}` : (author?.key ?? "Unknown author"))));
  const byline = [who, name && handle && soft(`@${handle}`), age(time), link, html("span", { class: "soft far" }, distance)];
  return html("li", { tabindex: 0 }, html("div", { class: "byline" }, byline), html("p", { dir: "auto" }, data.text));
}

function nothing() {
  if (!overview.spots.length) return empty("No posts are stored yet", "Run ", code("platform ingest demo"), ", or ingest a file of your own.");
  const away = ({ point }) => Math.hypot(...offset(search.centre, point));
  const nearest = overview.spots.reduce((best, spot) => (away(spot) < away(best) ? spot : best));
  const dated = search.query.has("since") || search.query.has("until");
  const anyTime = () => {
    byId("since").value = byId("until").value = "";
    pick(search.centre);
  };
  return empty(
    "Nothing was said here",
    html("div", {}, dated ? "Not on these dates, at least." : "Pick an orange spot on the world map, or:"),
    dated && html("button", { click: anyTime }, "Search all dates"),
    html("button", { click: () => pick(nearest.point) }, `Go to posts ${Math.round(away(nearest)).toLocaleString("en")} km away`),
  );
}

async function locate() {
  const refused = () => new Error("The browser did not give its location. Type coordinates, or click the map.");
  const { coords } = await new Promise((resolve, reject) =>
    navigator.geolocation.getCurrentPosition(resolve, () => reject(refused()), { timeout: 15000 }),
  );
  await go({ lat: coords.latitude.toFixed(4), lon: coords.longitude.toFixed(4) });
}

async function start() {
  await followLink();
  overview = await api("v1/nearby/overview");
  document.querySelector("main").hidden = false;
  drawWorld(overview.spots, pick);
  byId("credit").textContent = overview.tiles ? overview.tiles_credit : "";
  const hint = overview.spots.length ? ["Click the map. Orange spots have posts."] : ["No posts yet: run ", code("platform ingest demo")];
  byId("hint").replaceChildren(...hint);
  await show();
}

byId("search").onsubmit = reporting(() => go(parsePoint(byId("where").value)));
byId("locate").onclick = reporting(locate);
byId("more").onclick = reporting(async () => {
  const shown = search.posts.length;
  await more();
  byId("results").querySelectorAll("li")[shown]?.focus();
});
addEventListener("popstate", reporting(() => overview && show()));
reporting(start)();
