// How good the model is, and what the last decision changed.

import { $, element } from "./dom.js";
import { button, showPhotos } from "./viewer.js";

const COMMONEST = 5;
const exactly = (share) => `${(100 * share).toFixed(1)}%`;

export function showQuality({ accuracy, linear, trained, classes, answers }) {
  const beside = linear ? `where a linear classifier gets ${exactly(linear.value)}` : "";
  $("#accuracy").replaceChildren(`${exactly(accuracy.value)} right `, element("small", {}, beside));
  $("#method").textContent =
    `Each of ${answers.length} photos is answered by a fit that left it out, and the 95% interval is ${exactly(accuracy.low)} to ` +
    `${exactly(accuracy.high)}. Where to look was learnt from them all, so this figure may run a little high.` +
    (trained ? ` Training's stricter test gave ${exactly(trained.value)}.` : "");

  const cells = Map.groupBy(answers, ([, truth, answer]) => `${truth} ${answer}`);
  const cell = (own, withNames) => {
    const [, truth, answer] = own[0];
    const title = truth === answer ? `${classes[truth]}, answered rightly` : `${classes[truth]} taken for ${classes[answer]}`;
    const numbers = own.map(([number]) => number);
    const text = withNames ? `${title} (${own.length})` : own.length;
    return button(text, () => showPhotos(title, numbers), { title, className: truth === answer ? "right" : "wrong" });
  };
  const mistakes = [...cells.values()].filter(([[, truth, answer]]) => truth !== answer).sort((a, b) => b.length - a.length);
  $("#confusions").replaceChildren(...mistakes.slice(0, COMMONEST).map((own) => cell(own, true)));
  $("#matrix").replaceChildren(
    element("tr", {}, element("th"), ...classes.map((name) => element("th", { scope: "col" }, element("span", {}, name)))),
    ...classes.map((name, truth) => {
      const row = classes.map((_, answer) => cells.get(`${truth} ${answer}`));
      return element("tr", {}, element("th", { scope: "row" }, name), ...row.map((own) => element("td", {}, own && cell(own))));
    }),
  );
}

export function showChange({ steps, change, accuracy, undone }) {
  $("#undo").disabled = !steps.length;
  const made = steps.length ? `Last decision: ${steps.at(-1)} ` : "No decision has been made. ";
  const last = undone ? `Undone: ${undone} ` : made;
  const side = (word) =>
    button(`${change[word].length} ${word}`, () => showPhotos(`Photos that got ${word}`, change[word]), { disabled: !change[word].length });
  const effect = change ? [`From ${exactly(change.before)} to ${exactly(accuracy.value)}: `, side("better"), " ", side("worse")] : [];
  $("#change").replaceChildren(last, ...effect);
}
