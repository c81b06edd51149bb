// One answer: the label, the photo, the mesh and the lists. The live page and a saved one share it.

import { Examples, Spotlight } from "./concepts.js";
import { element, percent, plain } from "./dom.js";
import { contrastList, evidenceList, findingList, scoreBars, whatIf } from "./lists.js";
import { AT_FIRST, marksOf } from "./marks.js";
import { MeshView } from "./mesh.js";
import { PhotoView } from "./photo.js";
import { Scorecard, isCarded } from "./scorecard.js";
import { LEGEND, doubtOf, headline, nearestPlace, provenance, sentencesOf } from "./wording.js";

const CLASS_BUTTONS = 3;
const MISSING_AT_FIRST = 3;
const VISIBLE = 0.02; // of the difference between two classes; less leaves no tint

export class Explanation {
  scene = null;
  /** @type {Record<string, any>} */
  marks = {};
  #onMesh = null; // the answer whose viewpoint the mesh took
  atlases = null;
  verified = null;

  // Without `actions` it cannot ask for anything new.
  constructor(root, { examplesOf, actions = null, tools = null }) {
    this.examplesOf = examplesOf;
    this.actions = actions;
    this.photo = new PhotoView(actions);
    this.mesh = new MeshView();
    this.examples = new Examples();
    this.scorecard = new Scorecard();
    this.spotlight = new Spotlight(() => this.#light());
    this.title = element("h2", { "aria-live": "polite" });
    this.summary = element("p", { className: "summary" });
    this.classes = element("div", { className: "row", role: "group", "aria-label": "Classes and their probabilities" });
    this.captions = [element("figcaption"), element("figcaption")];
    this.whatif = element("div", { className: "whatif" });
    this.score = element("div", { className: "score" });
    this.lists = element("div", { className: "lists" });
    this.doubt = element("p", { className: "doubt", role: "status" });
    this.about = element("footer", { className: "faint" });
    this.root = root;
    root.classList.add("explanation");
    root.append(
      element("div", { className: "verdict" }, this.title, this.classes, this.summary, this.whatif),
      tools ?? "",
      element("figure", { className: "photo" }, this.photo.stage, this.captions[0]),
      element("figure", { className: "mesh" }, this.mesh.stage, this.examples.node, this.captions[1]),
      this.score,
      this.lists,
      this.doubt,
      this.about,
    );
  }

  // A scene is one request with its answer. The heatmaps and the rest come later, by `add`.
  show(scene) {
    const { answer, target } = scene;
    const before = this.scene;
    const steps = before?.image === scene.image ? scene.hide.length - before.hide.length : 0;
    const hadFocus = [this.lists, this.whatif].some((node) => node.contains(document.activeElement));
    this.spotlight.clear();
    this.scene = scene;
    this.atlases = this.verified = null;
    // Stray matches would pass for an explanation, so they wait until a class is asked about.
    this.blank = (answer.label === null || answer.findings?.length === 0) && !target && !answer.contrast;
    this.marks = this.blank ? { parts: [], concepts: [] } : marksOf(answer);
    const [verdict, remark] = headline(scene);
    const outcome = answer.decision?.outcome;
    this.title.replaceChildren(
      plain(verdict),
      " ",
      element("small", {}, remark),
      " ",
      outcome ? element("span", { className: `outcome ${outcome}` }, outcome) : "",
    );
    this.about.textContent = `${answer.findings ? "" : LEGEND} ${provenance(scene)}`;
    this.photo.load(scene);
    this.#showClasses();
    this.whatif.replaceChildren(...whatIf(scene, steps === 1 ? before.answer : null, this.actions?.undo));
    this.score.replaceChildren(...(this.blank ? [] : scoreBars(scene, this.marks.parts, this.spotlight)));
    const likeness = (mark) => this.examples.pair(mark, scene, this.#patches(mark));
    /** @type {[any, any, any, any]} */
    const listed = [scene, this.marks, this.spotlight, this.actions?.hide];
    this.carded = !this.blank && isCarded(answer);
    this.root.classList.toggle("inspected", Boolean(answer.findings));
    this.root.classList.toggle("carded", this.carded);
    const lists = this.carded
      ? this.scorecard.rows(...listed)
      : answer.contrast
        ? contrastList(scene, this.marks, this.spotlight)
        : evidenceList(...listed, likeness);
    this.lists.replaceChildren(...findingList(scene), ...lists);
    this.add({});
    if (hadFocus)
      (this.whatif.querySelector("button") ?? this.lists.querySelector("button") ?? this.classes.firstChild)?.focus?.({
        preventScroll: true,
      });
    if (steps > 0) this.whatif.scrollIntoView({ block: "nearest" });
  }

  add({ explained = null, maps = null, atlases = null, verified = null, objects = null }) {
    if (maps) this.photo.maps = maps;
    if (explained && this.carded) this.scorecard.add(explained);
    if (objects) this.scene.objects = objects;
    Object.assign(this, { atlases, verified });
    for (const [marks, measured] of [
      [this.marks.parts, verified?.parts],
      [this.marks.concepts, verified?.concepts],
    ]) {
      for (const mark of marks) {
        mark.effect = measured?.find((each) => each.id === mark.id)?.effect;
        mark.showEffect?.();
      }
    }
    this.doubt.replaceChildren(plain(doubtOf(this.marks.parts, this.scene.answer.logits[this.scene.answer.target])));
    // The first sentence may change when the objects come, so it has a line of its own.
    const [first, rest] = sentencesOf(this.scene);
    this.summary.replaceChildren(first && element("span", { className: "first" }, `${first} `), rest);
    this.#light();
  }

  get shown() {
    const { parts, sides, missing } = this.marks;
    if (this.spotlight.concept) return [this.spotlight.concept];
    // A tint would cover a defect, or the colours that tell two classes apart.
    if (sides ? this.carded : this.scene.answer.findings) return [];
    return sides ? [...sides, ...missing.slice(0, MISSING_AT_FIRST)] : parts.slice(0, this.carded ? undefined : AT_FIRST);
  }

  // The mesh is the rival's in a contrast, unless one of the target's parts is lit.
  get side() {
    return this.spotlight.concept?.side ?? (this.scene.answer.contrast ? 1 : 0);
  }

  #patches(mark) {
    const name = mark.side ? this.scene.answer.contrast.rival : this.scene.answer.target;
    const stored = mark.nearest != null || this.atlases?.[mark.side].concepts[mark.members[0]].examples;
    return stored ? this.examplesOf(name, mark.members[0]) : null;
  }

  #showClasses() {
    const { logits, probabilities, similarities, label, recognition, contrast, target } = this.scene.answer;
    const best = recognition.nearest;
    const others = Object.keys(logits)
      .filter((name) => name !== best)
      .sort((a, b) => logits[b] - logits[a] || similarities[b] - similarities[a]);
    const current = this.blank ? null : (contrast?.rival ?? target);
    // Probabilities assume one of the classes, so they would mislead beside no label.
    const text = (name) => (label === null || !logits[name] ? name : `${name} ${percent(probabilities[name])}`);
    const ask = (name) => this.actions.ask(name === label ? {} : label === null ? { target: name } : { versus: name });
    const hadFocus = this.classes.contains(document.activeElement);
    const first = this.actions ? [best, ...others.slice(0, CLASS_BUTTONS - 1)] : [];
    const buttons = first.map((name) => {
      const words = name === label ? `Why ${text(name)}` : `Why not ${text(name)}`;
      return element("button", { type: "button", onclick: () => ask(name), "aria-pressed": name === current }, words);
    });
    const rest = others.filter((name) => !first.includes(name));
    const menu = element(
      "select",
      { "aria-label": "Why not another class?", onchange: () => ask(menu.value) },
      element("option", { value: "", hidden: true }, "Why not…"),
      ...rest.map((name) => element("option", { value: name }, text(name))),
    );
    if (rest.includes(current)) menu.value = current;
    this.classes.replaceChildren(...buttons, rest.length && this.actions ? menu : "");
    if (hadFocus) (buttons[first.indexOf(current)] ?? menu).focus();
  }

  #light() {
    if (!this.scene) return;
    const {
      shown,
      side,
      scene: { answer },
    } = this;
    const [lit, atlas] = [this.spotlight.concept, this.blank ? null : this.atlases?.[side]];
    let onMesh = shown.filter((mark) => mark.side === side);
    if (!onMesh.length && !lit && answer.contrast && !this.carded) onMesh = [this.marks.nearest];
    if (this.carded && !lit) onMesh = onMesh.filter((mark) => mark.index); // the whole object would cover its parts
    this.photo.paint(shown);
    if (this.mesh.mesh !== atlas?.mesh || this.#onMesh !== answer) this.mesh.load(atlas?.mesh, answer.pose);
    this.#onMesh = answer;
    this.mesh.paint(onMesh);
    if (lit || (answer.contrast && onMesh.length)) this.mesh.turnTo(lit ?? onMesh[0]);
    const inPatches = this.mesh.flat && atlas.concepts.some((concept) => concept.examples);
    this.mesh.stage.hidden = Boolean(inPatches);
    this.examples.show(this.carded ? [] : inPatches ? onMesh : lit ? [lit] : [], (mark) => this.#patches(mark));
    this.captions[0].textContent = this.#photoCaption(shown, lit);
    this.captions[1].parentNode.hidden = this.blank || (this.carded && (!atlas || this.mesh.flat)) || Boolean(answer.findings);
    const place = this.mesh.flat ? "in the object's box" : `on the ${atlas?.class}. Drag to turn it.`;
    this.captions[1].textContent =
      !atlas || inPatches
        ? ""
        : onMesh.length
          ? `The usual place, ${place}`
          : this.carded
            ? `The ${atlas.class}. Drag to turn it.`
            : `Nothing of ${atlas.class} to show`;
  }

  #photoCaption(shown, lit) {
    const { contrast, target } = this.scene.answer;
    if (lit) return lit.layers ? `The pixels behind “${lit.name}”` : `Where “${lit.name}” ${this.carded ? "was read" : "came nearest"}`;
    if (contrast && this.carded) return "Point at a row to see where its part is";
    const reverse = this.marks.behind?.[0]?.weight >= VISIBLE ? ", and orange the reverse" : "";
    if (contrast)
      return `Blue is where ${target} beat ${contrast.rival}${reverse}.${contrast.missing.length ? " Each box is where a missing part came nearest." : ""}`;
    const { findings } = this.scene.answer;
    if (findings?.length) return "Each red line is around a finding";
    if (findings && nearestPlace(this.scene.answer)) return "The yellow box is the place to check";
    return shown.length ? `The pixels behind the strongest ${shown.length > 1 ? `${shown.length} parts` : "part"}` : "The photo";
  }
}
