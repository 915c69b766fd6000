// The two maps: the world, to pick a point on, and the rings around that point.

import { byId, svg } from "./common.js";

const RADIANS = Math.PI / 180;
const EARTH_KM = 6378.1;
/** The radius of the outermost ring that is shown, in the units of its drawing. */
const REACH = 185;
/** A click this many pixels from a spot means that spot: one pixel of the world map is some 40 km. */
const SNAP = 14;

export const kilometres = (km) => (km < 1 ? `${Math.round(km * 1000)} m` : `${Number(km.toFixed(1))} km`);

/** East and south of `centre`, in km, at the true distance and bearing. */
export function offset(centre, point) {
  const [from, to, across] = [centre.lat, point.lat, point.lon - centre.lon].map((degrees) => degrees * RADIANS);
  const east = Math.cos(to) * Math.sin(across);
  const north = Math.cos(from) * Math.sin(to) - Math.sin(from) * Math.cos(to) * Math.cos(across);
  const up = Math.sin(from) * Math.sin(to) + Math.cos(from) * Math.cos(to) * Math.cos(across);
  const sine = Math.hypot(east, north);
  const scale = (EARTH_KM * Math.atan2(sine, up)) / (sine || 1);
  return [east * scale, -north * scale];
}

export function drawWorld(spots, pick) {
  const dot = ({ point, areas }, index) =>
    svg("circle", {
      cx: point.lon,
      cy: -point.lat,
      r: 0.9 + Math.log10(areas) / 2,
      role: "button",
      "aria-label": `Posts near ${point.lat}, ${point.lon}`,
      // The busiest few are enough to tab through.
      tabindex: index < 12 ? 0 : undefined,
      keydown: (event) => ["Enter", " "].includes(event.key) && (event.preventDefault(), pick(point)),
    });
  byId("spots").replaceChildren(...spots.toSorted((a, b) => b.areas - a.areas).map(dot));
  byId("world").onclick = (event) => {
    const toScreen = byId("world").getScreenCTM();
    const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(toScreen.inverse());
    const pixels = ({ point: { lat, lon } }) => Math.hypot(lon - x, lat + y) * toScreen.a;
    const [near] = spots.filter((spot) => pixels(spot) < SNAP).sort((a, b) => pixels(a) - pixels(b));
    pick(near?.point ?? { lat: Number((-y).toFixed(2)), lon: Number(Math.max(-180, Math.min(180, x)).toFixed(2)) });
  };
}

export function movePin(point) {
  Object.entries({ cx: point?.lon ?? 0, cy: -(point?.lat ?? 0), r: point ? 4 : 0 }).forEach(([name, value]) =>
    byId("pin").setAttribute(name, value),
  );
}

/** Draws the rings out to `zoom` km, and gives a dot for each post. */
export function drawRings({ centre, rings, zoom, posts, tiles }) {
  const scale = REACH / zoom;
  const circles = rings.filter((km) => km <= zoom).flatMap((km) => [
    svg("circle", { class: "ring", r: km * scale }),
    svg("text", { y: -km * scale - 3 }, kilometres(km)),
  ]);
  const dots = posts.map((post) => {
    const [cx, cy] = offset(centre, post.location).map((km) => km * scale);
    return svg("circle", { class: post.approximate ? "post approximate" : "post", cx, cy, r: 4 }, svg("title", {}, post.data.text));
  });
  const cross = svg("path", { class: "centre", d: "M-5 0h10M0-5v10" });
  byId("rings").replaceChildren(...(tiles ? streets(tiles, centre, scale) : []), ...circles, cross, ...dots.toReversed());
  return dots;
}

/** The Web Mercator tiles under the rings. Over a few km the two projections agree. */
function streets(template, { lat, lon }, scale) {
  if (Math.abs(lat) > 85) return [];
  const world = 2 * Math.PI * EARTH_KM * Math.cos(lat * RADIANS) * scale;
  const z = Math.max(0, Math.min(18, Math.round(Math.log2(world / 200))));
  const [count, size] = [2 ** z, world / 2 ** z];
  const [x, y] = [(lon / 360 + 0.5) * count, (0.5 - Math.asinh(Math.tan(lat * RADIANS)) / (2 * Math.PI)) * count];
  const span = (middle) => {
    const first = Math.floor(middle - 200 / size);
    return Array.from({ length: Math.floor(middle + 200 / size) - first + 1 }, (_, index) => first + index);
  };
  return span(x).flatMap((column) =>
    span(y).map((row) => {
      const href = template.replace("{z}", z).replace("{x}", (column + count) % count).replace("{y}", row);
      return svg("image", { href, x: (column - x) * size, y: (row - y) * size, width: size, height: size, opacity: 0.7 });
    }),
  );
}
