// New photos, the least certain first. A key or a button always acts on the photo that is in view.

import { $, element, loadImage, percent } from "./dom.js";
import { button, complain, decide, onSubmit, store } from "./store.js";
import { showPhotos } from "./viewer.js";

const KEYED = 9;
const skipped = new Set(); // These come again after the others.
let [current, keys, busy, lastUndone] = [null, new Map(), false, null];

// Nothing is taken while the photo in view may be about to change, as it does after an undo.
async function once(action) {
  if (busy || !$("#working").hidden) return;
  busy = true;
  await action().catch(complain);
  busy = false;
}

function skip() {
  skipped.delete(current.photo);
  skipped.add(current.photo);
  current = null;
  return showInbox(store.state);
}

function choices(photo, chances, classes) {
  keys = new Map();
  const choice = (key, text, action) => {
    keys.set(key, action);
    return button(element("span", {}, element("kbd", {}, key), text), () => once(action));
  };
  const teach = (label) => decide({ do: "label", photo, label });
  const ranked = classes.map((label, at) => ({ label, chance: chances[at] })).sort((a, b) => b.chance - a.chance);
  const likely = ranked
    .slice(0, KEYED)
    .map(({ label, chance }, at) => choice(`${at + 1}`, `${label} ${percent(chance)}`, () => teach(label)));
  // A menu changes at every arrow key and letter, so only its button saves the label.
  const menu = element("select", { "aria-label": "Another class", required: true }, new Option("Another class", ""));
  menu.append(...classes.map((name) => new Option(name, name)));
  const others = element("form", { className: "row" }, menu, element("button", {}, "Label it"));
  others.onsubmit = (event) => {
    event.preventDefault();
    once(() => teach(menu.value));
  };
  const leave = choice("x", "Leave it out", () => decide({ do: "exclude", photo }));
  return element(
    "div",
    { className: "row" },
    ...likely,
    classes.length > KEYED && others,
    button("Look closer", () => showPhotos("", [photo])),
    choice("s", "Skip for now", skip),
    leave,
  );
}

function folderRow({ name, new: count, known, unreadable }) {
  const seen = known ? `, and ${known} that the model or its data has already` : "";
  const faults = unreadable.map((line) => element("li", {}, `This could not be read: ${line}.`));
  return element("li", {}, `${name} has ${count} new photo${count === 1 ? "" : "s"}${seen}.`, element("ul", {}, ...faults));
}

export async function showInbox({ inbox, waiting, folders, classes, undone }) {
  $("#folders").replaceChildren(...folders.map(folderRow));
  const returned = undone && undone !== lastUndone;
  lastUndone = undone;
  // A photo and its keys stay as they are until it is answered, or a key would change under the finger.
  if (current && !returned && inbox.some((each) => each.photo === current.photo)) {
    $("#waiting").textContent = waiting;
    return;
  }
  const turn = (each) => [...skipped].indexOf(each.photo);
  const next = returned ? inbox[0] : inbox.toSorted((a, b) => turn(a) - turn(b))[0];
  if (!next) {
    [current, keys] = [null, new Map()];
    return $("#labelling").replaceChildren(element("p", { className: "faint" }, "No photo is waiting for a label."));
  }
  const image = Object.assign(await loadImage(`photos/${next.photo}`), { alt: "The photo that the model is least sure of" });
  current = next;
  $("#labelling").replaceChildren(
    element("p", {}, `Choose the class of ${next.file}. Photos waiting: `, element("span", { id: "waiting" }, waiting)),
    image,
    choices(next.photo, next.chances, classes),
  );
}

onSubmit("#inbox", () => {
  decide({ do: "inbox", folder: $("#folder").value });
  $(":focus")?.blur();
});
addEventListener("keydown", (event) => {
  const elsewhere = location.hash !== "#new" || $("input:focus, select:focus, dialog[open]");
  if (elsewhere || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  if (keys.has(event.key)) once(keys.get(event.key));
});
