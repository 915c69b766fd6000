// Reads a point as people type and paste one.

const NUMBER = String.raw`[-+]?\d+(?:\.\d+)?`;
const IN_LINKS = [
  new RegExp(`(?:@|geo:|[?&](?:q|ll|query)=)(${NUMBER}),[\\s+]*(${NUMBER})`),
  new RegExp(`#map=[\\d.]+/(${NUMBER})/(${NUMBER})`),
  new RegExp(`lat=(${NUMBER})&m?lon=(${NUMBER})`),
];
// Degrees, then perhaps minutes and seconds, with a hemisphere on either side.
const ANGLE = String.raw`(${NUMBER})\s*(?:°\s*(?:([\d.]+)\s*['′’]\s*(?:([\d.]+)\s*(?:["″”]|''))?)?)?`;
const PAIRS = [
  new RegExp(String.raw`^()${ANGLE}\s*([NSEW]?)(?:\s*[,;/]\s*|\s+)()${ANGLE}\s*([NSEW]?)$`),
  new RegExp(String.raw`^([NSEW])\s*${ANGLE}()[\s,;/]*([NSEW])\s*${ANGLE}()$`),
];

function angle([before, degrees, minutes = 0, seconds = 0, after]) {
  const side = before || after;
  const size = Math.abs(degrees) + minutes / 60 + seconds / 3600;
  return { side, value: degrees.startsWith("-") || side === "S" || side === "W" ? -size : size };
}

function pair(text) {
  const linked = IN_LINKS.map((pattern) => text.replaceAll("%2C", ",").match(pattern)).find(Boolean);
  if (linked) return linked.slice(1).map(Number);
  let plain = text.toUpperCase().replaceAll("−", "-").replace(/[()[\]]/g, "").trim();
  // With two of them, commas are decimal marks.
  if (plain.match(/\d,\d/g)?.length === 2 && !plain.includes(".")) plain = plain.replace(/(\d),(\d)/g, "$1.$2");
  const found = PAIRS.map((pattern) => plain.match(pattern)).find(Boolean);
  if (!found) return [];
  const [first, second] = [angle(found.slice(1, 6)), angle(found.slice(6))];
  const swapped = /[EW]/.test(first.side) || /[NS]/.test(second.side);
  return swapped ? [second.value, first.value] : [first.value, second.value];
}

/** `{lat, lon}`, or an error that says what is wrong. */
export function parsePoint(text) {
  const [lat, lon] = pair(text);
  if (!Number.isFinite(lat + lon)) throw new Error("Give a latitude and a longitude, such as 30.2672, -97.7431.");
  if (Math.abs(lon) > 180) throw new Error("A longitude is between -180 and 180.");
  if (Math.abs(lat) > 90) throw new Error("The latitude comes first, and is between -90 and 90.");
  return { lat, lon };
}
