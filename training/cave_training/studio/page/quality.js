// How good the model is, and what the last decision changed.

import { $, element } from "./dom.js";
import { button, store, undo } from "./store.js";
import { showPhotos } from "./viewer.js";

const COMMONEST = 5;
const exactly = (share) => `${(100 * share).toFixed(1)}%`;
const listed = (title, photos) => photos.length > 0 && button(`${title} (${photos.length})`, () => showPhotos(title, photos));

function inDecisions({ passed, alarms, stopped, escaped }) {
  const defects = stopped.length + escaped.length;
  const good = `${passed.length} of ${passed.length + alarms.length} good photos pass`;
  return defects ? `${good}, and ${escaped.length} of ${defects} defects` : good;
}

export function showQuality({ accuracy, linear, classes, answers, lessons, left_out, decided }) {
  const beside = linear ? `where a linear classifier gets ${exactly(linear.value)}` : "";
  const taught = Object.keys(lessons);
  $("#accuracy").replaceChildren(`${exactly(accuracy.value)} right `, element("small", {}, beside));
  $("#method").textContent =
    `Each of ${accuracy.n} photos is answered by a fit that left it out` +
    (decided ? "." : `, and the 95% interval is ${exactly(accuracy.low)} to ${exactly(accuracy.high)}.`) +
    (taught.length
      ? " In the table, a photo that you have taught has the saved model's answer and a ✓. The figure above ignores its lesson."
      : "");
  if (decided) $("#accuracy").textContent = inDecisions(decided);
  const lists = [
    listed("Good photos that do not pass", decided?.alarms ?? []),
    listed("Defects that pass", decided?.escaped ?? []),
    listed(
      "Taught, and now right",
      taught.filter((photo) => lessons[photo]),
    ),
    listed(
      "Taught, and still wrong",
      taught.filter((photo) => !lessons[photo]),
    ),
    listed("Left out", left_out),
  ];
  $("#lists").replaceChildren(...lists.filter(Boolean));

  const cells = Map.groupBy(answers, ([, truth, answer]) => `${truth} ${answer}`);
  const cell = (own, withNames) => {
    const [, truth, answer] = own[0];
    const title = truth === answer ? `${classes[truth]}, answered rightly` : `${classes[truth]} taken for ${classes[answer]}`;
    const photos = own.map(([photo]) => photo);
    const text = withNames ? `${title} (${own.length})` : `${own.length}${photos.some((photo) => lessons[photo]) ? "✓" : ""}`;
    return button(text, () => showPhotos(title, photos), { title, className: truth === answer ? "right" : "wrong" });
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

export function showChange({ steps, change, accuracy, undone, lessons }) {
  const step = steps.at(-1);
  Object.assign($("#undo"), { disabled: !step || store.waiting > 0, onclick: () => undo(step) });
  const words = [undone ? `Undone: ${undone} ` : step ? `Last decision: ${step.text} ` : "No decision has been made. "];
  if (!undone && step?.photo in lessons)
    words.push(lessons[step.photo] ? "The model now gets it right. " : "The model still gets it wrong, so check the photos like it. ");
  if (change && exactly(change.before) !== exactly(accuracy.value))
    words.push(`From ${exactly(change.before)} to ${exactly(accuracy.value)}. `);
  for (const word of ["better", "worse"].filter((word) => change?.[word].length))
    words.push(
      button(`${change[word].length} ${word}`, () => showPhotos(`Photos that got ${word}`, change[word])),
      " ",
    );
  $("#change").replaceChildren(...words);
}
