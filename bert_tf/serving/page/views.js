// A view for each task. Only `purpose` and `show` are needed:
//   purpose   a sentence under the model's name
//   route     where to post, if that is not /predict
//   labels    the boxes' names, in place of the fields'
//   example   the boxes' texts, in place of the server's sample
//   body      makes the request from a record, or throws a Problem
//   show      makes the elements for an answer

import model from "./model.js";
import {
  bars, colourOf, element, folded, heading, isolated, mark, marked, note, percent, remark,
} from "./parts.js";

const MOST_TEXTS_TO_COMPARE = 50;
const LONGEST_ECHO = 300;
const FOR = "255 150 40", AGAINST = "90 160 255"; // People with any colour vision tell these apart.

/** What went wrong, in a sentence for the user. */
export class Problem extends Error {}

const cutNote = (isCut, what = "The text") =>
  isCut && note(`${what} is too long for the model, and was not read whole.`);
// It ties an answer to its input.
const echo = (text) =>
  (text.length > LONGEST_ECHO ? folded("The input", marked(text)) : remark("“", isolated(text), "”"));
const coloured = (span) => ({ ...span, colour: colourOf(span.label) });
const entityMark = (entity) => isolated(mark(entity.text, entity.label, colourOf(entity.label)));

function classification([result]) {
  const rows = Object.entries(result.probabilities).map(([name, value]) => (
    { name: isolated(name), value, chosen: !result.abstained && result.labels.includes(name) }
  ));
  const answer = result.label === null ? `Score: ${result.score.toFixed(3)}`
    : result.labels.join(", ") || "No label applies";
  return [
    heading(result.abstained ? "The model declines to answer" : answer),
    result.abstained && note("It is not sure enough, or the text is unlike those that it learnt from."),
    cutNote(result.truncated),
    result.label === null && model.optionalFields.length && !result.text_pair
      && note("This scores one text alone. A reranker needs a query and a passage, one in each box."),
    rows.length && bars(rows),
    [result.text, result.text_pair].filter(Boolean).map(echo),
  ];
}

export function explanation([result]) {
  const largest = Math.max(...result.words.map((word) => Math.abs(word.weight)));
  const strong = result.words.filter((word) => Math.abs(word.weight) > largest / 20);
  const paint = (word) => {
    const share = percent(Math.abs(word.weight) / largest);
    return { ...word, colour: `color-mix(in srgb, rgb(${word.weight > 0 ? FOR : AGAINST}) ${share}, white)` };
  };
  const strongest = (sign) => strong.filter((word) => sign * word.weight > 0)
    .sort((a, b) => sign * (b.weight - a.weight)).slice(0, 5).map((word) => word.text).join(", ") || "none";
  const side = (title, sign, colour) =>
    element("p", {}, mark(title, "", `rgb(${colour})`), ": ", isolated(strongest(sign)));
  const target = result.label ?? "a high score";
  return [
    heading("The words that decided it"),
    result.texts.map((text, segment) => marked(text, strong.filter((w) => w.segment === segment).map(paint))),
    side(`For ${target}`, 1, FOR),
    side(`Against ${target}`, -1, AGAINST),
  ];
}

function entityHeading(count) {
  return heading(count === 1 ? "1 entity" : count ? `${count} entities` : "No entities found");
}

function tagging([result]) {
  // Tags such as parts of speech mark no spans, so each word shows its own.
  const tagged = result.words.filter((word) => word.tag.toUpperCase() !== "O");
  if (result.entities.length || !tagged.length) {
    return [entityHeading(result.entities.length), marked(result.text, result.entities.map(coloured))];
  }
  return [heading("Tags"), marked(result.text, tagged.map((word) => coloured({ ...word, label: word.tag })))];
}

function relations([result]) {
  const rows = result.relations.map(({ head, label, tail, score }) => (
    { name: [entityMark(head), " → ", element("b", {}, isolated(label)), " → ", entityMark(tail)], value: score }
  ));
  return [
    entityHeading(result.entities.length),
    result.truncated && note("The text is too long to be read whole. Each pair was read with the text round it."),
    result.distant_pairs && note(`${result.distant_pairs} pair(s) of entities are too far apart, and were not read.`),
    marked(result.text, result.entities.map(coloured)),
    result.entities.length && heading(rows.length ? "Relations" : "No relations found"),
    bars(rows),
  ];
}

function answer([result]) {
  const rows = (result.best_answers ?? [result]).map((each) => (
    { name: isolated(each.answer || "(no answer)"), value: each.score }
  ));
  return [
    heading(result.answer || "No answer found"),
    cutNote(result.truncated, "The question"),
    echo(result.question),
    marked(result.context, result.answer ? [result] : []),
    bars(rows),
  ];
}

function source(hit, page, score) {
  const names = [...new Set([hit.title, hit.id])].filter(Boolean).flatMap((name) => [isolated(name), " · "]);
  return remark("Document ", ...names, page ? `page ${page} · ` : "", `score ${score}`);
}

function hits({ hits }, { query }) {
  const shown = hits.map((hit) => element("article", {},
    source(hit, hit.page, hit.score.toFixed(3)),
    cutNote(hit.truncated, "The query with this passage"),
    marked(hit.text),
  ));
  return [heading(hits.length ? "The best passages" : "No passages found"), echo(query), shown];
}

function answers({ answers }, { question }) {
  const shown = answers.map(({ passage, ...found }) => element("article", {},
    heading(found.text),
    source(passage, found.page, percent(found.score)),
    cutNote(found.truncated, "The question"),
    cutNote(passage.truncated, "The question with this passage"),
    // Both count from the start of the document.
    marked(passage.text, [{ start: found.start - passage.start, end: found.end - passage.start }]),
  ));
  return [!answers.length && heading("No answer found"), echo(question), shown];
}

function fillings([result]) {
  const masks = [];
  for (const filling of result.fillings) (masks[filling.mask] ??= []).push(filling);
  const number = (mask) => (masks.length > 1 ? `${mask + 1}` : "");
  return [
    result.truncated && note("The text is too long to be read whole. Each mask was read with the text round it."),
    marked(result.text, masks.map(([best]) => ({ ...best, label: number(best.mask) }))),
    masks.flatMap((best, mask) => [
      heading(masks.length > 1 ? `Mask ${number(mask)}` : "The best words"),
      bars(best.map((each) => ({ name: isolated(each.token), value: each.score }))),
    ]),
  ];
}

function generation([result]) {
  return [
    heading(result.text || "The output is empty"),
    cutNote(result.truncated),
    result.reached_max_length && note("The output reached its greatest length, and is cut off."),
    echo(result.source),
  ];
}

function linesAsRecords(record) {
  const [[field, text], ...others] = Object.entries(record);
  const lines = text.split("\n").filter((line) => line.trim());
  if (lines.length < 2 || lines.length > MOST_TEXTS_TO_COMPARE) {
    throw new Problem(`Type from 2 to ${MOST_TEXTS_TO_COMPARE} texts to compare, one on each line.`);
  }
  return lines.map((line) => Object.fromEntries([[field, line], ...others]));
}

function likeness(results) {
  const dot = (a, b) => a.reduce((sum, value, place) => sum + value * b[place], 0);
  const cosine = (a, b) => dot(a, b) / (Math.sqrt(dot(a, a) * dot(b, b)) || 1);
  const pairs = results.flatMap((first, a) => results.slice(a + 1).map((second, b) => (
    { name: `${a + 1} and ${a + b + 2}`, value: cosine(first.embedding, second.embedding) }
  )));
  return [
    heading("How alike the texts are"),
    results.map((result, number) => cutNote(result.truncated, `Text ${number + 1}`)),
    element("ol", {}, results.map((result) => element("li", {}, isolated(result.text)))),
    bars(pairs, (value) => value.toFixed(3)),
    remark("The cosine of their vectors: 1 for the same text, and lower the more they differ."),
  ];
}

export const views = {
  classify: { purpose: "It classifies or scores text.", show: classification },
  tag: { purpose: "It marks the entities in a text, or tags its words.", show: tagging },
  relate: {
    purpose: Object.values(model.sample)[0].includes("<e1>")
      ? "It finds the relation between two entities, which you mark with <e1>…</e1> and <e2>…</e2>."
      : "It finds the entities in a text, and the relations between them.",
    show: relations,
  },
  answer: { purpose: "It finds the answer to a question in a text.", show: answer },
  generate: { purpose: "It writes a text from yours.", show: generation },
  fill_mask: { purpose: "It proposes words for each [MASK] in a text.", show: fillings },
  embed: {
    purpose: "It turns texts into vectors, which show how alike they are.",
    labels: ["Texts, one on each line"],
    example: ["The ferry leaves at noon.\nThe boat departs at twelve.\nThis bread is still warm."],
    body: linesAsRecords,
    show: likeness,
  },
  search: { purpose: "It searches documents.", route: "search", body: (record) => record, show: hits },
  ask: { purpose: "It answers questions from documents.", route: "ask", body: (record) => record, show: answers },
};
