// One answer: the label, the photo, the mesh and the score. The live page and a saved one share it.

import { Examples, Spotlight, painted } from "./concepts.js";
import { element, percent } from "./dom.js";
import { MeshView } from "./mesh.js";
import { PhotoView } from "./photo.js";

export const AT_FIRST = 5; // concepts shown together
const CLASS_BUTTONS = 4;
const LEGEND =
  "A name says where a concept lies, not what it means: “near” is partly on that part, and a letter tells twins apart. " +
  "A score is about the share of the picture that matched; how sure the model is depends on its lead over the others.";

const ranked = (answer) => Object.keys(answer.logits).sort((a, b) => answer.logits[b] - answer.logits[a]);

export function headline(answer, box) {
  if (answer.label !== null) return [answer.label, `${percent(answer.confidence)} sure`];
  return ["Nothing known", `This ${box ? "box" : "photo"} shows none of the model's classes.`];
}

export function scoreLine(answer) {
  const { target, logits, label } = answer;
  const [best] = ranked(answer);
  if (!logits[best]) return "Nothing here matched any concept of any class.";
  if (!logits[target]) return `Why not ${target}? Nothing here matched any of its concepts, so it scores 0, against ${logits[best].toFixed(3)} for ${best}.`;
  const [score, most] = [logits[target], logits[best]].map((value) => (value < 0.0005 ? "under 0.001" : value.toFixed(3)));
  if (target !== best) return `Why not ${target}? Its concepts add up to ${score}, against ${most} for ${best}.`;
  if (label === null) return `The nearest is ${target}, at ${score}, but no match is clear enough for a label.`;
  return `Why ${target}? These concepts add up to its score of ${score}.`;
}

export function provenance({ model, image }) {
  return `Model ${model.name} ${model.version} (terms: ${model.terms}). Photo SHA-256 ${image.sha256.slice(0, 16)}.`;
}

export class Explanation {
  // Without `onBox` and `onTarget` it cannot ask for anything new.
  constructor(root, { examplesOf, onBox, onTarget, tools }) {
    Object.assign(this, { examplesOf, onTarget });
    this.photo = new PhotoView(onBox);
    this.mesh = new MeshView();
    this.examples = new Examples();
    this.spotlight = new Spotlight(() => this.#light());
    this.title = element("h2", { "aria-live": "polite" });
    this.classes = element("div", { className: "row", role: "group", "aria-label": "Classes and their probabilities" });
    this.captions = [element("figcaption"), element("figcaption")];
    this.score = element("div", { className: "score" });
    this.list = element("div", { className: "concepts", role: "group", "aria-label": "Concepts, with their shares of the score" });
    this.about = element("footer", { className: "faint" });
    root.classList.add("explanation");
    root.append(
      element("div", { className: "verdict" }, this.title, this.classes),
      tools ?? "",
      element("figure", { className: "photo" }, this.photo.stage, this.captions[0]),
      element("figure", { className: "mesh" }, this.mesh.stage, this.captions[1]),
      this.score,
      this.list,
      this.examples.node,
      this.about,
    );
  }

  // The heatmaps and the atlas come later than the rest, by `add`.
  show({ answer, image, box }) {
    Object.assign(this, { answer, box, atlas: null });
    const [verdict, remark] = headline(answer, box);
    this.title.replaceChildren(verdict, " ", element("small", {}, remark));
    this.about.textContent = `${LEGEND} ${provenance(answer)}`;
    this.spotlight.clear();
    this.#showClasses();
    this.#showScore();
    this.photo.load(image, [answer.image.width, answer.image.height], box, null);
    this.mesh.load(null, null);
    this.#light();
  }

  add({ maps, atlas }) {
    if (maps) this.photo.maps = maps;
    if (atlas) this.atlas = atlas;
    if (atlas && !this.#blank) this.mesh.load(atlas.mesh, this.answer.concepts.length ? this.answer.pose : null);
    this.#light();
  }

  get shown() {
    return this.spotlight.concept ? [this.spotlight.concept] : this.answer.concepts.slice(0, AT_FIRST);
  }

  get #blank() {
    return this.answer.label === null && !this.answer.concepts.length;
  }

  #showClasses() {
    const { logits, probabilities, target, label } = this.answer;
    const names = ranked(this.answer);
    const first = names.filter((name, rank) => !rank || (rank < CLASS_BUTTONS && logits[name] > 0) || (name === target && !this.onTarget));
    // Probabilities assume one of the classes, so they would mislead beside "nothing known".
    const text = (name) => (label === null ? name : `${name} ${percent(probabilities[name])}`);
    const hadFocus = this.classes.contains(document.activeElement);
    const buttons = first.map((name) => {
      const state = { "aria-pressed": name === target && !this.#blank, disabled: !this.onTarget && name !== target };
      const title = name === label ? `Why ${name}?` : `Why not ${name}?`;
      return element("button", { type: "button", title, onclick: () => this.onTarget?.(name), ...state }, text(name));
    });
    const others = names.filter((name) => !first.includes(name));
    const menu = element(
      "select",
      { "aria-label": "Why not another class?", onchange: () => this.onTarget(menu.value) },
      element("option", { value: "", hidden: true }, "Why not…"),
      ...others.map((name) => element("option", { value: name }, text(name))),
    );
    if (others.includes(target)) menu.value = target;
    this.classes.replaceChildren(...buttons, others.length && this.onTarget ? menu : "");
    if (hadFocus) (buttons[first.indexOf(target)] ?? menu).focus();
  }

  #showScore() {
    const { concepts, logits } = this.answer;
    const most = Math.max(...Object.values(logits));
    const pieces = concepts.map((concept) => {
      const words = `${concept.name}: ${concept.contribution.toFixed(4)}, ${percent(concept.share)} of the score`;
      const style = { ...painted(concept), width: `${(100 * concept.contribution) / most}%` };
      const name = element("span", { className: "name" }, ` ${concept.name}`);
      return this.spotlight.button(concept, { title: words, "aria-label": words, style }, element("b", {}, concept.index), name);
    });
    const bar = element("div", { className: "bar", role: "group", "aria-label": "The score, by concept" }, ...pieces);
    this.score.replaceChildren(element("h3", {}, scoreLine(this.answer)), concepts.length ? bar : "");
    this.list.replaceChildren(...concepts.map((c) => this.spotlight.row(c, element("span", { className: "faint" }, percent(c.share)))));
  }

  #light() {
    const { shown, atlas, answer } = this;
    const lit = this.spotlight.concept;
    this.photo.paint(shown);
    this.mesh.paint(shown);
    const what = lit ? `“${lit.name}”` : `the strongest ${shown.length > 1 ? `${shown.length} concepts` : "concept"}`;
    const view = this.mesh.flat ? "in the object's box" : `${answer.pose ? "from a guessed viewpoint" : "in 3D"}. Drag to turn it.`;
    this.captions[0].textContent = shown.length ? `The pixels behind ${what}` : "The photo";
    this.captions[1].parentNode.hidden = this.#blank;
    this.captions[1].textContent = shown.length ? `The usual place, ${view}` : `No concept of ${answer.target} to show`;
    this.examples.show(lit, (c) => (atlas?.concepts[c.index].examples ? this.examplesOf(answer.target, c.index) : null));
  }
}
