// The sentences about an answer that the page and its saved files share.

import { distinct, percent } from "./dom.js";

const MOST_KNOWN = 20;

export const LEGEND =
  "A score adds up how well the parts match a class. Recognition is a separate figure, which decides whether there is a label. " +
  "An effect is measured: it is how the score changes when that part is greyed out and the photo is read again. " +
  "Likeness runs up to 1, for a place that looks exactly like the part.";

export const score = (value) => (value > 0 && value < 0.0005 ? "under 0.001" : value.toFixed(3));
export const verdictOf = ({ label, confidence }) => (label === null ? "No label" : `${label}, ${percent(confidence)} sure`);

export function headline({ answer }) {
  if (answer.findings && answer.hidden) return ["What if", `${verdictOf(answer)}; this is no decision`];
  return answer.label === null ? ["No label", ""] : [answer.label, `${percent(answer.confidence)} sure`];
}

// The service's first sentence says "none of the classes", which is too strong while a closer look may find one.
export function sentencesOf({ answer, box, hide, objects }) {
  const { label, findings, recognition, summary, logits } = answer;
  if (label !== null || findings || recognition.too_small) return ["", summary];
  // The objects are those of the whole photo, with nothing hidden.
  const inside = box || hide.length ? [] : distinct(objects?.map((each) => each.label));
  const first = inside.length
    ? `The whole gets no label, but a closer look finds: ${inside.join(", ")}.`
    : `Nothing in this ${box ? "box" : "photo"} matches clearly enough.`;
  const needed = `a recognition of ${score(recognition.score)}, where a label needs ${score(recognition.threshold)}`;
  const nearest = nearestPlace(answer) && `The nearest is ${recognition.nearest}, in the yellow box, with ${needed}.`;
  return [first, [nearest, knownOf(Object.keys(logits))].filter(Boolean).join(" ")];
}

export function knownOf(classes) {
  const more = classes.length > MOST_KNOWN ? `, and ${classes.length - MOST_KNOWN} more` : "";
  return `This model knows: ${classes.slice(0, MOST_KNOWN).join(", ")}${more}.`;
}

export const isNumbered = ({ name }) => /(^| )part \d+$/.test(name);
export const titleOf = (part) => (part.place && isNumbered(part) ? `${part.name} (${part.place})` : part.name);

export function doubtOf(parts, logit) {
  const names = parts.filter((part) => part.effect > 0.005 * logit).map((part) => `“${part.name}”`);
  return names.length
    ? `Hiding ${names.join(" or ")} raises the score, since other places then match more. Do not rely on that reason.`
    : "";
}

export function findingOf({ label, novel, box, area, measured }) {
  const [x, y] = [0, 1].map((axis) => Math.round((box[axis] + box[axis + 2]) / 2));
  return `${novel || label === "unusual" ? "An unusual place" : label} at x ${x}, y ${y}${measured ? `, about ${area.toLocaleString("en")} px in area` : ""}`;
}

// The place to look at, where an answer has no evidence of its own to show.
export function nearestPlace({ label, findings, decision, hidden, recognition }) {
  const wanted = findings ? label !== null && !findings.length && !hidden && decision.outcome !== "pass" : label === null;
  return wanted && recognition.score && !recognition.too_small ? recognition.box : null;
}

export const summaryOf = (scene) => sentencesOf(scene).join(" ").trim();
export const hiddenNames = (hide) => distinct(hide.map((step) => step.name)).join(", ");

export function questionOf({ answer, target, hide }) {
  const rival = answer.contrast?.rival ?? (target === answer.label ? null : target);
  return [rival && `Why not ${rival}?`, hide.length && `What if ${hiddenNames(hide)} were hidden?`].filter(Boolean).join(" ");
}

// As the service cut it.
export const boxOf = ({ box, answer: { image } }) =>
  box?.map((value, at) => Math.max(0, Math.min(value, at % 2 ? image.height : image.width)));

export function provenance(scene) {
  const {
    answer: { model, image },
    name,
    hide,
    date,
  } = scene;
  const box = boxOf(scene);
  const facts = [
    `File ${name} (SHA-256 ${image.sha256.slice(0, 16)})`,
    box ? `Box ${box.join(", ")}` : "Whole photo",
    hide.length ? `Hidden: ${hiddenNames(hide)}` : "",
    `Asked ${date.slice(0, 16).replace("T", " ")} UTC`,
    `Model ${model.name} ${model.version} (terms: ${model.terms})`,
  ];
  return `${facts.filter(Boolean).join(". ")}.`;
}

export function change(by, score) {
  if (!score) return by ? "up from nothing" : "no change";
  const share = Math.round((100 * Math.abs(by)) / score);
  return share ? `${by > 0 ? "+" : "−"}${share}%` : "no change";
}

export function effectOf({ effect, hidden }, logit) {
  if (hidden) return "already hidden";
  return effect == null || !logit ? "" : `if hidden, ${change(effect, logit)}`;
}

export function nearness({ similarity, usual }) {
  return `likeness ${similarity.toFixed(2)}${usual == null ? "" : `, usually ${usual.toFixed(2)}`}`;
}

// The classes whose scores are drawn, on one scale. With no label, the best falls as short as its recognition does.
export function scored({ recognition, target, contrast, logits, hidden }) {
  const names = [...new Set([recognition.nearest, target, contrast?.rival ?? target])];
  const short = Math.max(1, recognition.threshold / Math.max(recognition.score, 1e-9));
  return { names, most: Math.max(short * Math.max(...Object.values(logits)), ...Object.values(hidden?.logits ?? {}), 1e-9) };
}
