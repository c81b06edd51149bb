// The live page: asks the service, and hands the answers to the views.

import * as api from "./api.js";
import { Atlas } from "./atlas.js";
import { element, percent } from "./dom.js";
import { Explanation } from "./explanation.js";
import { listenForPhotos, pictureOf } from "./intake.js";
import { LEAST_BOX, readMaps } from "./photo.js";
import { savePage, savePicture } from "./saving.js";

const $ = (selector) => document.querySelector(selector);
let photo = null; // the one on show: its file, its picture, and the objects found in it
let explained = null;
let asking = new AbortController();
let retry = null;

const view = new Explanation($("#explanation"), {
  examplesOf: api.examples,
  onBox: (box) => look(photo, box),
  onTarget: (target) => look(photo, view.box, target),
  tools: $("#looking"),
});
const atlas = new Atlas($("#atlas"), (name) => (location.hash = `atlas/${encodeURIComponent(name)}`));

function say(text, again = null) {
  retry = again;
  $("#message p").textContent = text;
  $("#message").hidden = !text;
  $("#retry").hidden = !again;
}

async function attempt(work) {
  say("");
  try {
    await work();
  } catch (error) {
    if (error.name === "AbortError") return;
    $("#progress").textContent = "";
    const again = () => attempt(work);
    if (error.status !== 401) return say(error.message, error.status >= 400 && error.status < 500 ? null : again);
    retry = again;
    $("#key p").textContent = error.message;
    $("#key").hidden = false;
    $("#key input").select();
  }
}

// The label comes first, then the heatmaps, and last the objects. A newer look cancels an older.
function look(subject, box = null, target = null) {
  return attempt(async () => {
    asking.abort();
    const { signal } = (asking = new AbortController());
    const stage = async (words, promise) => {
      $("#progress").textContent = words;
      const result = await promise;
      signal.throwIfAborted();
      return result;
    };
    const model = await stage("Reading the photo…", api.model());
    if (subject.file.size > model.limits.max_bytes) {
      throw new api.Refusal(`This file is over the service's limit of ${model.limits.max_bytes / 1e6} MB.`, 413);
    }
    const options = { box, target, concepts: model.concepts, pose: true, model: model.version };
    const answer = await stage("Reading the photo…", api.classify(subject.file, options, signal)).catch((error) => {
      if (subject !== photo && [413, 415, 422].includes(error.status)) error.message = `${subject.file.name}: ${error.message}`;
      throw error;
    });
    // Stray matches would pass for an explanation, so they wait until a class is asked about.
    if (answer.label === null && !target) [answer.concepts, options.concepts] = [[], 0];
    subject.image ??= await stage("Reading the photo…", pictureOf(subject.file, answer.image, signal));
    showAnswer(subject, answer, box);

    const coming = Promise.all([api.explain(subject.file, options, signal), api.atlas(answer.target)]);
    const [full, classAtlas] = await stage("Tracing the heatmaps…", coming);
    view.add({ atlas: classAtlas, maps: await stage("Tracing the heatmaps…", readMaps(full)) });
    setExplained(full);

    if (!subject.objects) {
      const search = api.classify(subject.file, { objects: true, concepts: 0 }, signal);
      subject.objects = (await stage("Looking for objects…", search)).objects;
      showObjects();
    }
    $("#progress").textContent = "";
  });
}

function showAnswer(subject, answer, box) {
  photo = subject;
  $("#start").classList.add("done");
  $("#result").hidden = $("#saving").hidden = false;
  view.show({ answer, image: subject.image, box });
  setExplained(null);
  const corners = box ?? [0, 0, answer.image.width, answer.image.height];
  corners.forEach((value, at) => ($("#box").elements[at].value = value));
  showObjects();
}

function setExplained(answer) {
  explained = answer;
  $("#save-picture").disabled = $("#save-page").disabled = !answer;
}

function showObjects() {
  const choices = [{ text: "Whole photo", box: null }];
  for (const { label, confidence, box } of photo.objects ?? []) choices.push({ text: `Only the ${label} (${percent(confidence)})`, box });
  const outline = (box) => () => {
    view.photo.box = box;
    view.photo.draw();
  };
  const buttons = choices.map(({ text, box }) => {
    const properties = { type: "button", "aria-pressed": String(box) === String(view.box), onclick: () => look(photo, box) };
    const hints = { onpointerenter: outline(box), onfocus: outline(box), onpointerleave: outline(view.box), onblur: outline(view.box) };
    return element("button", { ...properties, ...hints, title: box ? `The box ${box.join(", ")}` : "" }, text);
  });
  const focused = [...$("#objects").querySelectorAll("button")].indexOf(document.activeElement);
  $("#objects").replaceChildren(element("span", { className: "faint" }, "Look at"), ...buttons);
  buttons[focused]?.focus();
}

function route() {
  const [tab, name] = location.hash.slice(1).split("/");
  const inAtlas = tab === "atlas";
  $("#atlas").hidden = !inAtlas;
  $("#explain").hidden = inAtlas;
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === (inAtlas ? "#atlas" : "#explain") ? "page" : null;
  }
  if (inAtlas) attempt(() => atlas.show(name ? decodeURIComponent(name) : view.answer?.target));
  else if (!$("#known").textContent) attempt(introduce);
}

async function introduce() {
  const { classes } = await api.model();
  const more = classes.length > 20 ? `, and ${classes.length - 20} more` : "";
  $("#known").textContent = `This model knows: ${classes.slice(0, 20).join(", ")}${more}.`;
}

listenForPhotos(
  (file) => {
    if (location.hash.startsWith("#atlas")) location.hash = "explain";
    look({ file });
  },
  () => say("That was not a file. Save the photo, and then choose it."),
);
const stem = () => photo.file.name.replace(/\.[^.]*$/, "") || "photo";
$("#save-picture").onclick = () => attempt(() => savePicture(view, stem()));
$("#save-page").onclick = () => attempt(() => savePage(view, explained, stem()));
$("#retry").onclick = () => retry();
$("#box").onsubmit = (event) => {
  event.preventDefault();
  const box = [0, 1, 2, 3].map((at) => event.target.elements[at].valueAsNumber);
  if (Math.min(box[2] - box[0], box[3] - box[1]) >= LEAST_BOX) look(photo, box);
  else say(`Right must be at least ${LEAST_BOX} pixels more than Left, and Bottom than Top.`);
};
$("#key").onsubmit = (event) => {
  event.preventDefault();
  api.useKey($("#key input").value);
  $("#key").hidden = true;
  retry?.();
};
addEventListener("hashchange", route);
route();
