// The lists under the pictures: the scores, the parts, a contrast, and what was hidden.

import { painted } from "./concepts.js";
import { element, percent } from "./dom.js";
import { change, effectOf, findingOf, hiddenNames, nearness, score, scored, verdictOf } from "./wording.js";

const faint = (text) => element("span", { className: "faint" }, text);
const group = (label, rows, className = "concepts") => element("div", { className, role: "group", "aria-label": label }, ...rows);

export function scoreBars({ answer }, parts, spotlight) {
  const { names, most } = scored(answer);
  const width = (value) => `${(100 * value) / most}%`;
  return names.flatMap((name) => {
    let pieces = [element("span", { className: "whole", style: { width: width(answer.logits[name]) } })];
    if (name === answer.target && parts.length) {
      pieces = parts.map((part) => {
        const words = `${part.name}: ${part.contribution.toFixed(4)}, ${percent(part.share)} of the score`;
        const style = { ...painted(part), width: width(part.contribution) };
        return spotlight.button(
          part,
          { title: words, "aria-label": words, style },
          element("b", {}, part.badge),
          element("span", { className: "name" }, ` ${part.name}`),
        );
      });
    }
    return [element("span", {}, name, " ", faint(score(answer.logits[name]))), group(`The score of ${name}`, pieces, "bar")];
  });
}

// The effect is measured later, and `mark.showEffect` then fills it in.
export function effectLine(mark, answer) {
  const line = element("small", { className: "effect" });
  mark.showEffect = () => {
    line.textContent = effectOf(mark, answer.logits[answer.target]);
  };
  mark.showEffect();
  return line;
}

export function hideButton(mark, onHide) {
  const onclick = () => onHide({ name: mark.name, items: [mark.id] });
  return (
    onHide && !mark.hidden && element("button", { type: "button", className: "hide", "aria-label": `Hide ${mark.name}`, onclick }, "Hide")
  );
}

// `likeness(mark)` gives its pair of patches, if the model has any.
export function evidenceList({ answer }, marks, spotlight, onHide, likeness) {
  const { parts, concepts } = marks;
  const row = (mark, pair) => {
    const figures = element("span", { className: "faint" }, percent(mark.share), effectLine(mark, answer));
    return element("div", { className: "line" }, spotlight.row(mark, pair, figures), hideButton(mark, onHide));
  };
  if (!parts.length) return [];
  const all = group(
    "Concepts, with their shares of the score",
    concepts.map((concept) => row(concept)),
  );
  return [
    element("h3", {}, `What matched ${answer.target}`),
    group(
      "Parts, with their shares of the score",
      parts.map((part) => row(part, likeness(part))),
      "concepts parts",
    ),
    element("details", {}, element("summary", {}, "The concepts behind these parts"), all),
  ];
}

export function contrastList({ answer: { target, contrast } }, marks, spotlight) {
  const { ahead, behind, missing, nearest } = marks;
  const section = (title, marks, figure) =>
    marks.length
      ? [
          element("h4", {}, title),
          group(
            title,
            marks.map((mark) => spotlight.row(mark, faint(figure(mark)))),
          ),
        ]
      : [];
  const margin = (mark) => `${percent(mark.weight)} of the difference`;
  const { rival } = contrast;
  return [
    element("h3", {}, `Why not ${rival}?`),
    ...section(`Where ${target} beat ${rival}`, ahead, margin),
    ...section(`Where ${rival} beat ${target}`, behind, margin),
    ...section(`Where ${rival} came nearest`, behind.length || missing.length ? [] : [nearest], nearness),
    ...section(`Parts of ${rival} that should show here, and that are missing`, missing, nearness),
  ];
}

export function findingList({ answer: { findings } }) {
  const line = (finding) => element("li", {}, findingOf(finding));
  return findings?.length ? [element("h3", {}, "Findings"), element("ol", { className: "findings" }, ...findings.map(line))] : [];
}

// `previous` is the answer before the last step, to which its row's percentage referred.
export function whatIf({ answer, hide }, previous, onUndo) {
  if (!answer.hidden) return [];
  const column = (title, each, remark) => element("div", {}, faint(title), element("b", {}, verdictOf(each)), element("span", {}, remark));
  const since = ({ logits }, name) => `${name} ${change(answer.logits[name] - logits[name], logits[name])}`;
  const original = answer.hidden.label ?? answer.target;
  const last = previous && hide.length > 1 ? ` in all; the last step: ${since(previous, previous.target)}` : "";
  const undo = onUndo && element("button", { type: "button", id: "undo", onclick: onUndo }, "Undo");
  return [
    column("The original", answer.hidden),
    column(`With ${hiddenNames(hide)} hidden`, answer, `The score of ${since(answer.hidden, original)}${last}`),
    undo || "",
  ];
}
