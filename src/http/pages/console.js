// The console: one panel at a time, chosen by the address's fragment.

import { api, byId, followLink, reporting } from "./common.js";
import { reference } from "./reference.js";
import { activities, sources, subscribers } from "./roles.js";
import { timeline } from "./timeline.js";

const PANELS = new Map(Object.entries({ timeline, activities, subscribers, sources, api: reference }));

/** Aborted when its panel is left. */
let shown = new AbortController();

async function show() {
  const [wanted, argument = ""] = location.hash.slice(1).split("/");
  const name = PANELS.has(wanted) ? wanted : "timeline";
  for (const tab of byId("tabs").children) tab.ariaCurrent = tab.hash === `#${name}` ? "page" : null;
  shown.abort();
  shown = new AbortController();
  byId("panel").replaceChildren();
  await PANELS.get(name)(byId("panel"), shown.signal, decodeURIComponent(argument));
}

byId("sign-out").onclick = reporting(async () => {
  await api("v1/session", { method: "DELETE" });
  location.reload();
});

reporting(async () => {
  await followLink();
  await api("v1/events?limit=1");
  document.querySelector("main").hidden = byId("sign-out").hidden = false;
  addEventListener("hashchange", reporting(show));
  await show();
})();
