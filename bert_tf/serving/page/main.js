// Sends what is in the boxes, and shows the latest request's answer or why there is none.

import model from "./model.js";
import { element, folded } from "./parts.js";
import { Problem, explanation, views } from "./views.js";

const WORKING = "Working…";
const WRONG_KEY = "The server does not accept this API key.";
const find = (selector) => document.querySelector(selector);
const view = views[model.task] ?? { purpose: "Its answer is JSON.", show: () => [] };
const fields = [...model.fields, ...(view.labels ? [] : model.optionalFields)];
const boxes = [...document.querySelectorAll("textarea")].slice(0, fields.length);
const isOptional = (number) => number >= model.fields.length;
let latest = null; // The AbortController of the request that is under way.

function labelOf(number) {
  if (isOptional(number)) return "Second text, for a model that takes pairs";
  const words = fields[number].replaceAll("_", " ").replaceAll(",", " and ");
  return view.labels?.[number] ?? words.replace(/^./u, (letter) => letter.toUpperCase());
}

function typedRecord() {
  const empty = boxes.findIndex((box, number) => !isOptional(number) && !box.value.trim());
  if (empty >= 0) {
    boxes[empty].focus();
    throw new Problem(`The box “${labelOf(empty)}” is empty. Type a text, or try the example.`);
  }
  const entries = boxes.map((box, number) => [fields[number], box.value]);
  return Object.fromEntries(entries.filter(([, text]) => text.trim()));
}

function headers() {
  const key = find("#key").value.trim();
  if (!model.needsKey) return { "Content-Type": "application/json" };
  if (!key) throw new Problem("This server needs an API key. Type it in the box above.");
  if (/\p{Cc}/u.test(key)) throw new Problem(WRONG_KEY);
  // A header holds bytes, and the server reads its key as UTF-8.
  const bytes = Array.from(new TextEncoder().encode(key), (byte) => String.fromCharCode(byte));
  return { "Content-Type": "application/json", Authorization: `Bearer ${bytes.join("")}` };
}

/** Rewords an error for one who has sent no records, and cannot give the server's flags. */
function forVisitors(message) {
  if (message.includes("no [MASK]")) return "Put [MASK] where the model should propose a word.";
  if (message.includes("--max_tokens")) return "The text is too much work for this server. Try a part of it.";
  return message.replace(/^Record \d+: /, "").replace(/^Record \d+/, "The input");
}

async function post(route, body, signal) {
  const request = { method: "POST", headers: headers(), body: JSON.stringify(body), signal };
  const response = await fetch(route, request).catch(() => {
    throw new Problem("The server cannot be reached. It may have stopped.");
  });
  const content = await response.json().catch(() => null);
  if (response.ok && content) return content;
  if (content?.error?.code === "invalid_api_key") {
    throw new Problem(model.needsKey ? WRONG_KEY : "This server now needs an API key. Reload the page.");
  }
  if (content?.error?.code && content.detail) {
    throw new Problem(forVisitors(content.detail));
  }
  throw new Problem(
    response.ok ? "The reply is not the model's. A proxy may have sent it, or it broke off."
      : `The model was not reached: a proxy or gateway replied with status ${response.status}.`,
  );
}

function placeMessagesFirst() {
  if (find("#result #messages")) find("#result").before(find("#messages"));
}

function report(state, problem = "") {
  find("#state").textContent = state;
  find("#problem").textContent = problem;
  if (problem || state === WORKING) find(problem ? "#problem" : "#state").scrollIntoView({ block: "nearest" });
}

/** Ends any request that is under way, runs `ask`, and hands its answer to `show`. */
async function request(ask, show) {
  latest?.abort();
  const own = (latest = new AbortController());
  report(WORKING);
  try {
    const answer = await ask(own.signal);
    if (latest !== own) return;
    show(answer);
    report("");
  } catch (error) {
    if (latest !== own) return;
    const unknown = "This page cannot show the reply. The model may have changed: reload the page.";
    report("", error instanceof Problem ? error.message : unknown);
  }
  latest = null;
}

function explainButton(record) {
  const button = element("button", { type: "button" }, "Show the words that decided it");
  const place = element("div", { id: "explanation", tabIndex: -1 }, element("p", {}, button));
  button.onclick = () => {
    place.after(find("#messages")); // What is said now is not about the answer above.
    request(
      (signal) => post("explain", [record], signal),
      (answer) => {
        place.replaceChildren(...explanation(answer).flat());
        place.focus();
      },
    );
  };
  return place;
}

function run() {
  const result = find("#result");
  placeMessagesFirst();
  result.replaceChildren();
  result.classList.remove("stale");
  let record;
  request(
    (signal) => {
      record = typedRecord();
      return post(view.route ?? "predict", view.body?.(record) ?? [record], signal);
    },
    (answer) => {
      const json = element("pre", { tabIndex: 0 }, JSON.stringify(answer, null, 2));
      result.append(element("div", {},
        ...view.show(answer, record),
        model.routes.includes("/explain") && explainButton(record),
        folded("JSON", json),
      ));
      result.firstChild.firstChild.scrollIntoView({ block: "nearest" });
    },
  );
}

/** No answer may pass for that of a text which has changed since. */
function onEdit() {
  const wasWorking = latest !== null, hasAnswer = find("#result").hasChildNodes();
  latest?.abort();
  latest = null;
  placeMessagesFirst();
  find("#result").classList.add("stale");
  find("#explanation button")?.remove();
  if (hasAnswer) report("The text has changed. The answer below is for the earlier one.");
  else if (wasWorking) report("The text has changed. Run it again.");
}

document.title = `${model.name} · bert-tf`;
find("#name").textContent = model.name;
find("#purpose").textContent = view.purpose;
find("#key").parentElement.hidden = !model.needsKey;
boxes.forEach((box, number) => {
  box.parentElement.hidden = false;
  box.previousElementSibling.textContent = labelOf(number);
  box.rows = isOptional(number) || ["question", "query"].includes(fields[number]) ? 2 : 4;
  box.oninput = onEdit;
});
find("form").onsubmit = (event) => {
  event.preventDefault();
  run();
};
find("form").onkeydown = (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) run();
};
find("#example").onclick = () => {
  boxes.forEach((box, number) => (box.value = view.example?.[number] ?? model.sample[fields[number]] ?? ""));
  run();
};
