// What both pages share: building elements, calling the API, and signing in.

export const byId = (id) => document.getElementById(id);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== undefined && value !== false) node.setAttribute(name, value);
  }
  // Strings become text nodes here, and nowhere is anything parsed as HTML.
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}

/** An element. An attribute whose value is a function is a listener. */
export const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const code = (text) => html("code", {}, text);

export const soft = (...children) => html("span", { class: "soft" }, ...children);

export const empty = (title, ...advice) => html("div", { class: "card empty" }, html("strong", {}, title), ...advice);

export function table(heading, rows) {
  const head = html("tr", {}, heading.map((name) => html("th", { scope: "col" }, name)));
  const body = rows.map((cells) => html("tr", {}, cells.map((cell) => html("td", {}, cell))));
  return html("div", { class: "card table" }, html("table", {}, html("thead", {}, head), html("tbody", {}, body)));
}

/** How long ago, with the exact time on hover. */
export function age(time) {
  const seconds = (new Date(time) - Date.now()) / 1000;
  const units = Object.entries({ year: 31557600, month: 2629800, day: 86400, hour: 3600, minute: 60 });
  const [unit, length] = units.find(([, size]) => Math.abs(seconds) >= size) ?? [];
  const text = unit ? new Intl.RelativeTimeFormat("en").format(Math.trunc(seconds / length), unit) : "just now";
  return html("time", { class: "soft", datetime: time, title: new Date(time).toLocaleString() }, text);
}

/** JSON whose numbers are written back as they came, however large. */
export const parse = (text) =>
  JSON.parse(text, (_, value, { source } = {}) =>
    typeof value === "number" && source && String(value) !== source && Math.abs(value) >= 2 ** 53 ? JSON.rawJSON(source) : value,
  );

/** Calls the API, and asks for a sign-in when it needs one. */
export async function api(path, { method = "GET", body, signal } = {}) {
  const response = await fetch(path, { method, body, signal, headers: { "x-platform-console": "1" } });
  if (response.status === 401) {
    await askForToken();
    return api(path, { method, body, signal });
  }
  const answer = parse((await response.text()) || "{}");
  if (!response.ok) throw new Error(answer.detail);
  return answer;
}

/** Wraps a listener, so that its failure is shown and its success clears the last one. */
export const reporting = (work) => async (event) => {
  if (event?.type === "submit") event.preventDefault();
  try {
    byId("problem").textContent = "";
    await work(event);
  } catch (error) {
    if (error.name === "AbortError") return;
    document.querySelector("main").hidden = false;
    byId("problem").textContent = error instanceof TypeError ? "The server did not answer." : error.message;
  }
};

/** Signs in with the token of the link, if there is one, and takes it out of the address. */
export async function followLink() {
  if (!location.hash.startsWith("#token=")) return;
  const token = location.hash.slice("#token=".length);
  history.replaceState(null, "", location.pathname + location.search);
  await signIn(token).catch((error) => askForToken(error.message));
}

async function signIn(text) {
  const token = text.replace(/^.*(#token=|Bearer )/, "").replace(/\s/g, "");
  if (!/^[\w.-]+$/.test(token)) throw new Error("That is not a token.");
  const response = await fetch("v1/session", { method: "POST", headers: { authorization: `Bearer ${token}` } });
  if (!response.ok) throw new Error((await response.json()).detail);
}

let asking;

function askForToken(reason = "") {
  asking ??= new Promise((resolve) => {
    const main = document.querySelector("main");
    const input = html("input", { id: "token", type: "password", required: "", autocomplete: "off" });
    const problem = html("p", { class: "problem", role: "alert" }, reason);
    const finish = () => {
      form.remove();
      main.hidden = false;
      asking = undefined;
      resolve();
    };
    const attempt = (token) => signIn(token).then(finish, (error) => (problem.textContent = error.message));
    const submit = (event) => {
      event.preventDefault();
      attempt(input.value);
    };
    const form = html(
      "form",
      { id: "sign-in", class: "card", submit },
      html("h1", {}, "Sign in"),
      html("p", {}, "Open the link that the server printed, or paste what ", code("platform token"), " prints."),
      html("label", {}, "Token", input),
      problem,
      html("button", { class: "primary" }, "Sign in"),
    );
    main.hidden = true;
    document.body.append(form);
    input.focus();
  });
  return asking;
}

// A link that is pasted into the address of an open page does not load it again.
addEventListener("hashchange", () => location.hash.startsWith("#token=") && location.reload());
