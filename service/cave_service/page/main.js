// The live page: joins the session, the views and the controls.

import * as api from "./api.js";
import { Atlas } from "./atlas.js";
import { offerCamera } from "./camera.js";
import { $, element, percent, plain } from "./dom.js";
import { Explanation } from "./explanation.js";
import { listenForPhotos } from "./intake.js";
import { attempt, say } from "./messages.js";
import { LEAST_BOX } from "./photo.js";
import { carriedPhoto, offerModels } from "./picker.js";
import { offerRates, showRates } from "./rates.js";
import { savePage, savePicture } from "./saving.js";
import { Session } from "./session.js";
import { knownOf } from "./wording.js";

const session = new Session(showAnswer, showMore, showNone);

const boxed = (box) => ({ box, target: null, versus: null, hide: [] });
const lookAt = (box) => session.mark(() => boxed(box));
const sameStep = (a, b) => String(a.items) === String(b.items);

const view = new Explanation($("#explanation"), {
  examplesOf: api.examples,
  tools: $("#looking"),
  actions: {
    box(box) {
      useTool(null);
      lookAt(box);
    },
    hide: (step) => session.mark(({ hide }) => ({ hide: [...hide.filter((each) => !sameStep(each, step)), step] })),
    undo: () => session.mark(({ hide }) => ({ hide: hide.slice(0, -1) })),
    ask: (question) => session.change({ target: null, versus: null, ...question }),
  },
});
const atlas = new Atlas($("#atlas"), (...names) => (location.hash = ["atlas", ...names.filter(Boolean).map(encodeURIComponent)].join("/")));

function sceneOf({ request: { photo, ...request }, answer, date }) {
  return { ...request, answer, date, name: photo.file.name, image: photo.image, objects: photo.objects };
}

function showAnswer(shown) {
  $("#start").classList.add("done");
  $("#result").hidden = $("#saving").hidden = false;
  if (view.scene?.image !== shown.request.photo.image) useTool(null);
  showRates(shown.answer.model, shown.request.rates);
  view.show(sceneOf(shown));
  showControls(shown);
}

function showNone() {
  const { shown } = session;
  if (shown) showRates(shown.answer.model, shown.request.rates);
  else $("#result").hidden = $("#saving").hidden = true;
}

function showMore(shown) {
  const { explained, maps, atlases, verified, request } = shown;
  view.add({ explained, maps, atlases, verified, objects: request.photo.objects });
  showControls(shown);
}

function showControls({ request, answer, explained }) {
  $("#save-picture").disabled = $("#save-page").disabled = !explained;
  const corners = request.box ?? [0, 0, answer.image.width, answer.image.height];
  for (const [at, value] of explained ? [] : corners.entries()) $("#box").elements[at].value = value;
  const choices = [{ text: "Whole photo", box: null }];
  // They were found with nothing hidden.
  const objects = request.hide.length ? [] : (request.photo.objects ?? []);
  for (const [label, same] of Map.groupBy(objects, (each) => each.label)) {
    const name = (at) => (same.length > 1 ? `${label}, ${at + 1} of ${same.length}` : `the ${label}`);
    same.sort((a, b) => a.box[0] - b.box[0]);
    choices.push(...same.map(({ confidence, box }, at) => ({ text: `Only ${name(at)} (${percent(confidence)})`, box })));
  }
  const buttons = choices.map(({ text, box }) => {
    const [on, off] = [() => view.photo.hint(box), () => view.photo.hint(null)];
    // To press the one that is on show must not clear what was hidden in it.
    const onclick = () => session.mark((wanted) => (String(box) === String(wanted.box) ? {} : boxed(box)));
    const properties = { type: "button", "aria-pressed": String(box) === String(request.box), onclick };
    const hints = { onpointerenter: on, onfocus: on, onpointerleave: off, onblur: off };
    return element("button", { ...properties, ...hints, title: box ? `The box ${box.join(", ")}` : "" }, text);
  });
  const focused = [...$("#objects").querySelectorAll("button")].indexOf(document.activeElement);
  $("#objects").replaceChildren(element("span", { className: "faint" }, "Look at"), ...buttons);
  buttons[focused]?.focus({ preventScroll: true });
}

function useTool(tool) {
  view.photo.use(tool);
  for (const name of ["box", "brush"]) $(`#tool-${name}`).setAttribute("aria-pressed", name === tool);
}

function route() {
  const [tab, name, beside] = location.hash.slice(1).split("/");
  const inAtlas = tab === "atlas";
  $("#atlas").hidden = !inAtlas;
  $("#explain").hidden = inAtlas;
  for (const link of $("nav").querySelectorAll("a")) {
    link.ariaCurrent = link.hash === (inAtlas ? "#atlas" : "#explain") ? "page" : null;
  }
  if (inAtlas)
    attempt(() => atlas.show(name ? decodeURIComponent(name) : session.shown?.answer.target, decodeURIComponent(beside ?? "")), {
      kind: "atlas",
    });
  if (!$("#known").textContent) attempt(introduce, { kind: "model" });
}

async function introduce() {
  await offerModels(() => session.shown?.request.photo.file);
  const model = await api.model();
  offerRates(model, (rates) => session.change({ rates }));
  if (session.shown) showRates(model, session.shown.request.rates);
  $("#known").textContent = plain(knownOf(model.classes));
}

listenForPhotos(
  (file) => {
    if (location.hash.startsWith("#atlas")) location.hash = "explain";
    session.open(file);
  },
  () => say("That was not a file. Save the photo, and then choose it."),
);
offerCamera((file) => session.open(file));
carriedPhoto().then((file) => file && session.open(file));
$("#save-picture").onclick = () => attempt(() => savePicture(view, session.shown));
$("#save-page").onclick = () => attempt(() => savePage(view, session.shown.explained));
$("#plain").onclick = () => {
  view.photo.plain = !view.photo.plain;
  $("#plain").setAttribute("aria-pressed", view.photo.plain);
  view.photo.draw();
};
$("#cancel").onclick = () => session.cancel();
for (const name of ["box", "brush"]) $(`#tool-${name}`).onclick = () => useTool(view.photo.tool === name ? null : name);
$("#box").onsubmit = (event) => {
  event.preventDefault();
  const box = [0, 1, 2, 3].map((at) => event.target.elements[at].valueAsNumber);
  if (Math.min(box[2] - box[0], box[3] - box[1]) >= LEAST_BOX) lookAt(box);
  else say(`Right must be at least ${LEAST_BOX} pixels more than Left, and Bottom than Top.`);
};
addEventListener("keydown", (event) => event.key === "Escape" && useTool(null));
addEventListener("hashchange", route);
route();
