// The dialog that shows one photo with its outline and its explanation.

import { Spotlight } from "./concepts.js";
import { $, element, loadImage, percent } from "./dom.js";
import { AT_FIRST, marksOf } from "./marks.js";
import { PhotoView, readMaps } from "./photo.js";
import { ask, button, complain, decide, onSubmit, store } from "./store.js";

const STEPS = 40; // An arrow key moves the place by one of so many, across the object.
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const view = new PhotoView();
const spotlight = new Spotlight(() => view.paint(spotlight.concept ? [spotlight.concept] : marks.slice(0, AT_FIRST)));
let [shown, place, marks, asked, gallery, opener] = [null, null, [], 0, null, null];

// A copy of a photo that has gone is smaller, and a decision names a place in the original.
const moved = (point, from, to) =>
  point.map((value, axis) => Math.round(to[axis] + ((value - from[axis]) * (to[axis + 2] - to[axis])) / (from[axis + 2] - from[axis])));

export function thumbnail([photo, x, y]) {
  const src = `photos/${photo}?${x === undefined ? "side=320" : `x=${x}&y=${y}`}`;
  const picture = element("img", { src, alt: "Open this photo", loading: "lazy" });
  return button(picture, () => showPhotos("", [photo], 0, x === undefined ? null : [x, y]), { className: "thumbnail" });
}

export function showPhotos(title, photos, at = 0, point = null) {
  gallery = { title, photos, at };
  $("#gallery").hidden = photos.length < 2;
  $("#gallery span").textContent = `${title}: ${at + 1} of ${photos.length}`;
  if (!$("#viewer").open) {
    opener = document.activeElement;
    $("#opened").hidden = true;
    $("#file").textContent = "Opening the photo…";
    $("#viewer").append($("#status")); // All else is out of reach while the dialog is open.
    $("#viewer").showModal();
  }
  open(photos[at], point);
}

function step(by) {
  const { title, photos, at } = gallery;
  showPhotos(title, photos, (at + by + photos.length) % photos.length);
}

function choose(point) {
  place = point;
  $("#where").textContent = place ? `At x ${place[0]}, y ${place[1]}:` : "Click a place in the photo, or move to it with the arrow keys.";
  for (const id of ["#part", "#point", "#include", "#avoid", "#defect"]) $(id).disabled = !place;
  const reach = Math.max(...view.size) / STEPS;
  view.hint(place && [-reach, reach].flatMap((offset) => place.map((value) => value + offset)));
}

async function open(photo, point) {
  const [turn, again] = [++asked, photo === shown?.photo];
  $("#opened").inert = !again; // Its buttons still mean the last photo.
  $("#opened").ariaBusy = "true";
  try {
    const { answer, file, label, box, original, picture } = await ask(`photos/${photo}/explanation`);
    const [maps, image] = await Promise.all([readMaps(answer), loadImage(picture)]);
    if (turn !== asked) return;
    [shown, marks] = [{ photo, box, original }, marksOf(answer).parts];
    const { lessons, left_out, classes, outlines, normal } = store.state;
    const state = left_out.includes(photo) ? ", left out" : photo in lessons ? `, taught ${lessons[photo] ? "✓" : "and still wrong"}` : "";
    $("#file").textContent = `${file}${label && `, labelled ${label}`}${state}`;
    $("#sentence").textContent = answer.summary;
    for (const id of ["#part", "#point", "#avoid", "#faded", "#reasons", "#teach"]) $(id).hidden = Boolean(normal);
    for (const id of ["#defect", "#fine"]) $(id).hidden = !normal;
    const kinds = classes.filter((name) => name !== normal);
    $("#label").replaceChildren(...kinds.map((name) => new Option(name, name, false, name === (label || answer.target))));
    $("#exclude").textContent = left_out.includes(photo) ? "Bring the photo back" : "Leave the photo out";
    $("#exclude").onclick = () => decide({ do: left_out.includes(photo) ? "restore" : "exclude", photo });
    $("#forget").hidden = !(photo in lessons);
    $("#include").hidden = !outlines;
    spotlight.clear();
    $("#reasons").replaceChildren(
      ...marks.map((mark) => spotlight.row(mark, element("span", { className: "faint" }, percent(mark.share)))),
    );
    const whole = box[2] - box[0] === answer.image.width && box[3] - box[1] === answer.image.height;
    view.load({ image, box: whole ? null : box, answer });
    view.maps = maps;
    [$("#opened").hidden, $("#opened").inert] = [false, false];
    $("#opened").ariaBusy = "false";
    spotlight.onChange();
    choose(point ? moved(point, original, box) : again ? place : null);
    if (!$("#viewer :focus:not(#close)")) view.canvas.focus();
  } catch (error) {
    if (turn !== asked) return;
    [shown, $("#opened").hidden, $("#file").textContent] = [null, true, "This photo cannot be shown."];
    complain(error);
  }
}

function decideHere(decision) {
  const [x, y] = moved(place, shown.box, shown.original);
  decide({ ...decision, photo: shown.photo, x, y });
}

$("#photo").append(view.stage);
Object.assign(view.canvas, { tabIndex: 0, role: "application" });
view.canvas.onclick = (event) => choose(view.point(event));
view.canvas.onkeydown = (event) => {
  if (event.key === "Enter" && place) $(store.state.normal ? "#defect" : "#part").focus();
  else if (event.key in ARROWS) {
    const [low, high] = [shown.box.slice(0, 2), shown.box.slice(2)];
    const next = (axis) =>
      place ? place[axis] + (ARROWS[event.key][axis] * (high[axis] - low[axis])) / STEPS : (low[axis] + high[axis]) / 2;
    choose([0, 1].map((axis) => Math.round(Math.max(low[axis], Math.min(high[axis] - 1, next(axis))))));
  } else return;
  event.preventDefault();
};
$("#heat").onchange = () => {
  view.plain = !$("#heat").checked;
  view.draw();
};
$("#viewer").onclose = () => {
  [shown, asked] = [null, asked + 1];
  $("main").before($("#status"));
  // A decision draws the page again, so the focus goes to the button that took the opener's place.
  const same = (each) => (opener.title ? each.title === opener.title : each.innerHTML === opener.innerHTML);
  if (!opener.isConnected) [...$("main").querySelectorAll("button")].find(same)?.focus();
};
$("#previous").onclick = () => step(-1);
$("#next").onclick = () => step(1);
$("#defect").onclick = () => decideHere({ do: "defect", label: $("#label").value });
$("#fine").onclick = () => decide({ do: "label", photo: shown.photo, label: store.state.normal });
$("#forget").onclick = () => decide({ do: "forget", photo: shown.photo });
$("#avoid").onclick = () => decideHere({ do: "avoid" });
$("#include").onclick = () => decideHere({ do: "include" });
onSubmit("#place", () => decideHere({ do: "point", text: $("#part").value }));
onSubmit("#relabel", () => decide({ do: "label", photo: shown.photo, label: $("#label").value }));
store.listeners.push(() => void (shown && open(gallery.photos[gallery.at])));
