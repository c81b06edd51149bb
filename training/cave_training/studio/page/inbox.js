// New photos, the least certain first. The next is shown once a label is on disk, while the model is fitted again.

import { $, element, percent } from "./dom.js";
import { ask, complain, decide, onSubmit, send, store } from "./store.js";
import { button } from "./viewer.js";

const KEYED = 9;
const sent = new Set();
let [current, keys] = [null, new Map()];

async function answer(label) {
  const { photo } = current;
  keys = new Map();
  await ask("labels", { photo, label }).then(() => sent.add(photo), complain);
  current = null;
  showInbox(store.state);
  if (!sent.has(photo)) return;
  await send("state");
  sent.delete(photo);
  showInbox(store.state);
}

export function showInbox({ inbox, waiting, classes, undone }) {
  const left = waiting - inbox.filter((each) => sent.has(each.photo)).length;
  // A photo and its keys stay as they are until it is answered, or a key would change under the finger.
  if (current && !undone && !sent.has(current.photo) && inbox.some((each) => each.photo === current.photo)) {
    $("#waiting").textContent = left;
    return;
  }
  current = inbox.find((each) => !sent.has(each.photo));
  keys = new Map();
  if (!current) return $("#labelling").replaceChildren(element("p", { className: "faint" }, "No photo is waiting for a label."));
  const ranked = classes.map((label, at) => ({ label, chance: current.chances[at] })).sort((a, b) => b.chance - a.chance);
  const choice = (key, text, label) => {
    keys.set(key, label);
    return button(element("span", {}, element("kbd", {}, key), text), () => answer(label));
  };
  const likely = ranked.slice(0, KEYED).map(({ label, chance }, at) => choice(`${at + 1}`, `${label} ${percent(chance)}`, label));
  const others = element(
    "select",
    { "aria-label": "Another class" },
    new Option("Another class", ""),
    ...classes.map((name) => new Option(name, name)),
  );
  others.onchange = () => answer(others.value);
  $("#labelling").replaceChildren(
    element("p", {}, `Press the key of the class of ${current.file}. Photos waiting: `, element("span", { id: "waiting" }, left)),
    element("img", { src: `photos/${current.photo}`, alt: "The photo that the model is least sure of" }),
    element("div", { className: "row" }, ...likely, classes.length > KEYED && others, choice("s", "Skip", null)),
  );
}

onSubmit("#inbox", () => {
  decide({ do: "inbox", folder: $("#folder").value });
  $(":focus")?.blur();
});
addEventListener("keydown", (event) => {
  if (location.hash !== "#new" || event.repeat || event.ctrlKey || event.metaKey || event.altKey || $("input:focus, select:focus")) return;
  if (keys.has(event.key)) answer(keys.get(event.key));
});
