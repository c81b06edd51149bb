// Directions: the photo that would teach most, a key for each way that it may face, and the mesh so far.

import { $, element, loadImage } from "./dom.js";
import { ask, button, complain, decide, store } from "./store.js";

// As they lie on a keyboard, seen from above, with you at the bottom.
const WAYS = [
  ["q", 135, "↖ Away, left"],
  ["w", 180, "↑ Away"],
  ["e", 225, "↗ Away, right"],
  ["a", 90, "← Left"],
  ["s", null, "Skip"],
  ["d", 270, "→ Right"],
  ["z", 45, "↙ To you, left"],
  ["x", 0, "↓ To you"],
  ["c", 315, "↘ To you, right"],
];
const skipped = new Set();
let [current, shown, turn, shaping] = [null, "", 0, false];

function answer(azimuth) {
  if (!current || store.waiting) return;
  const { photo, label } = current;
  [current, shown] = [null, azimuth === null ? shown : label];
  if (azimuth !== null) return decide({ do: "turn", photo, azimuth: Number(azimuth) });
  skipped.add(photo);
  return showDirections();
}

function standing([name, { given, right, commonest, fault }]) {
  const words = fault
    ? `No 3D yet: ${fault}.`
    : `The model can tell ${right} of ${given} directions from the others. Guessing one way for all gets ${commonest}.`;
  const show = () => {
    shown = name;
    showDirections();
  };
  return element("li", {}, button(name, show), " ", words);
}

// A mesh takes longer than a key press, so one is made at a time, and again if keys came meanwhile.
async function showMesh() {
  if (shaping || !shown) return;
  const [name, own] = [shown, turn];
  shaping = true;
  if (!$("#forming img")) $("#forming").textContent = "Working on the mesh…";
  try {
    const pictures = await ask(`directions/mesh?${new URLSearchParams({ name })}`);
    $("#forming").replaceChildren(
      ...pictures.map((src) => element("img", { src, alt: `The mesh of ${name}` })),
      pictures.length ? `The mesh of ${name}` : "",
    );
  } catch (error) {
    complain(error);
  }
  shaping = false;
  if (own !== turn) showMesh();
}

export async function showDirections() {
  if (location.hash !== "#directions") return;
  const own = ++turn;
  current = null;
  try {
    const { given, offered, classes } = await ask("directions");
    const next = offered.find(({ photo }) => !skipped.has(photo));
    const image = next && Object.assign(await loadImage(`photos/${next.photo}?side=480`), { alt: `A photo of ${next.label}` });
    if (own !== turn) return;
    current = next;
    $("#asked").replaceChildren(image ?? "No photo is left to ask about.");
    $("#given").textContent = `Directions given: ${given}.`;
    $("#standing").replaceChildren(...Object.entries(classes).map(standing));
    showMesh();
  } catch (error) {
    complain(error);
  }
}

$("#ways").append(...WAYS.map(([key, azimuth, text]) => button(element("span", {}, element("kbd", {}, key), text), () => answer(azimuth))));
addEventListener("hashchange", showDirections);
addEventListener("keydown", (event) => {
  const elsewhere = location.hash !== "#directions" || $("input:focus, select:focus, dialog[open]");
  const way = WAYS.find(([key]) => key === event.key.toLowerCase());
  if (way && !(elsewhere || event.repeat || event.ctrlKey || event.metaKey || event.altKey)) answer(way[1]);
});
