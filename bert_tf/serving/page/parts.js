// The pieces that views are made of. A string always becomes a text node, and never HTML.

const MOST_BARS = 10;

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat().filter(Boolean));
  return made;
}

export const heading = (text) => element("h2", { dir: "auto" }, text);
export const remark = (...text) => element("p", {}, element("small", {}, ...text));
export const note = (text) => element("p", { className: "note" }, text);
export const isolated = (text) => element("bdi", {}, text);
export const percent = (share) => `${(100 * share).toFixed(1)}%`;
export const folded = (title, ...content) =>
  element("details", {}, element("summary", {}, title), ...content);

export function mark(text, label, colour) {
  const made = element("mark", {}, text);
  if (label) made.dataset.label = label;
  if (colour) made.style.setProperty("--colour", colour);
  return made;
}

export function colourOf(label) {
  const hue = [...label].reduce((sum, letter) => (sum * 31 + letter.codePointAt(0)) % 360, 7);
  return `hsl(${hue} 85% 83%)`;
}

/** Shows a text with its spans {start, end, label, colour} marked. The server counts code points,
 *  and a JavaScript string counts UTF-16 units. Where spans overlap, the later one colours. */
export function marked(text, spans = []) {
  const characters = [...text];
  const offsets = new Set([0, characters.length, ...spans.flatMap((span) => [span.start, span.end])]);
  const bounds = [...offsets].sort((a, b) => a - b);
  const shown = element("p", { className: "text", dir: "auto" });
  bounds.slice(1).forEach((end, number) => {
    const part = characters.slice(bounds[number], end).join("");
    const inside = spans.filter((span) => span.start < end && end <= span.end);
    const labels = inside.filter((span) => span.end === end && span.label).map((span) => span.label);
    shown.append(inside.length ? mark(part, labels.join(" "), inside.at(-1).colour) : part);
  });
  return shown;
}

/** Draws a bar for each row {name, value, chosen}, the longest first, and folds the rest away. */
export function bars(rows, spell = percent) {
  const table = (some) => element("table", { className: "bars" }, some.map(({ name, value, chosen }) => {
    const bar = element("div", { className: "bar" });
    bar.style.width = `${100 * Math.max(value, 0)}%`;
    const title = element("th", { scope: "row", className: chosen ? "chosen" : "" }, name);
    return element("tr", {}, title, element("td", {}, bar), element("td", {}, spell(value)));
  }));
  const sorted = rows.toSorted((a, b) => b.value - a.value);
  const rest = sorted.splice(MOST_BARS);
  return element("div", {}, table(sorted), rest.length && folded(`${rest.length} more`, table(rest)));
}
