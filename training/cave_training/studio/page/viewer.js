// One photo with its explanation, and the lists of photos that lead to it.

import { Spotlight } from "./concepts.js";
import { $, element, loadImage, percent } from "./dom.js";
import { AT_FIRST, marksOf } from "./marks.js";
import { PhotoView, readMaps } from "./photo.js";
import { ask, complain, decide, onSubmit, store } from "./store.js";

const AT_ONCE = 60;
const view = new PhotoView();
const spotlight = new Spotlight(() => view.paint(spotlight.concept ? [spotlight.concept] : marks.slice(0, AT_FIRST)));
let [photo, place, marks, asked] = [null, null, [], 0];

export const button = (text, onclick, more = {}) => element("button", { type: "button", onclick, ...more }, text);

export function thumbnail(spot) {
  const [number, x, y] = spot;
  const src = `photos/${number}?${x === undefined ? "side=200" : `x=${x}&y=${y}`}`;
  return button(element("img", { src, alt: "Open this photo", loading: "lazy" }), () => open(number, x, y), { className: "thumbnail" });
}

export function showPhotos(title, numbers, most = AT_ONCE) {
  $("#gallery").hidden = false;
  $("#gallery h3").textContent = title;
  const more = numbers.length > most ? [button("More", () => showPhotos(title, numbers, most + AT_ONCE))] : [];
  $("#gallery div").replaceChildren(...numbers.slice(0, most).map((number) => thumbnail([number])), ...more);
  if (most === AT_ONCE && numbers.length) open(numbers[0]);
}

function choose(point) {
  place = point;
  $("#where").textContent = place ? `At x ${place[0]}, y ${place[1]}:` : "Click a place in the photo.";
  for (const id of ["#part", "#point", "#avoid"]) $(id).disabled = !place;
  const reach = Math.max(...view.size) / 40;
  view.hint(place && [-reach, reach].flatMap((offset) => place.map((value) => value + offset)));
}

async function open(number, x, y) {
  const [turn, again] = [++asked, number === photo];
  $("#viewer").inert = true;
  try {
    const [{ answer, file, label, box, avoided }, image] = await Promise.all([
      ask(`photos/${number}/explanation`),
      loadImage(`photos/${number}`),
    ]);
    const maps = await readMaps(answer);
    if (turn !== asked) return;
    [photo, marks] = [number, marksOf(answer).parts];
    $("#viewer").hidden = false;
    $("#file").textContent = label ? `${file}, labelled ${label}` : file;
    $("#sentence").textContent = answer.summary;
    $("#label").replaceChildren(...store.state.classes.map((name) => new Option(name, name, false, name === (label || answer.target))));
    spotlight.clear();
    $("#reasons").replaceChildren(
      ...marks.map((mark) => spotlight.row(mark, element("span", { className: "faint" }, percent(mark.share)))),
    );
    view.load({ image, box, answer: { ...answer, hidden: { boxes: avoided } } });
    $("#avoided").hidden = !avoided.length;
    view.maps = maps;
    spotlight.onChange();
    choose(x === undefined ? null : [Math.round(x), Math.round(y)]);
    if (!again) $("#photo").scrollIntoView({ block: "nearest" });
  } catch (error) {
    complain(error);
  } finally {
    if (turn === asked) $("#viewer").inert = false;
  }
}

$("#photo").append(view.stage);
view.canvas.onclick = (event) => {
  choose(view.point(event));
  $("#part").focus();
};
onSubmit("#place", () => decide({ do: "point", photo, x: place[0], y: place[1], text: $("#part").value }));
onSubmit("#relabel", () => decide({ do: "label", photo, label: $("#label").value }));
$("#avoid").onclick = () => decide({ do: "avoid", photo, x: place[0], y: place[1] });
$("#exclude").onclick = () => decide({ do: "exclude", photo });
store.listeners.push(() => photo !== null && location.hash !== "#new" && open(photo));
