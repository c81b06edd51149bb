// The atlas: each class's concepts in 3D, with their figures. A class without 3D gets a field guide.

import * as api from "./api.js";
import { Examples, Spotlight } from "./concepts.js";
import { distinct, element, percent } from "./dom.js";
import { guideTo } from "./guide.js";
import { AT_FIRST } from "./marks.js";
import { MeshView } from "./mesh.js";

const MOST_BUTTONS = 16; // more classes go in a menu
const SOURCES = {
  labels: "part labels",
  mesh: "the mesh's parts",
  model: "a model that looked at the photos (model-labelled)",
  colour: "measured colours",
  appearance: "numbering the parts that look alike",
  position: "position alone",
  owner: "the model's owner",
};
const FIGURES = {
  Importance: "is how much a concept adds to its class's score in the training photos where it is strong (the 90th percentile).",
  Presence: "is the share of the class's objects in which the concept is found at all.",
  "3D-C":
    "is how surely a concept lands on the same place from every viewpoint, from 0 to 1, and is left out for one found in under half of the objects.",
};

export class Atlas {
  name = ""; // of the class on show
  #wanted = [];

  constructor(root, onChoice) {
    this.classes = element("div", { className: "row", role: "group", "aria-label": "Classes" });
    this.mesh = new MeshView();
    this.examples = new Examples();
    this.spotlight = new Spotlight(() => this.#light());
    this.caption = element("figcaption");
    this.list = element("div", { className: "concepts", role: "group", "aria-label": "Concepts" });
    this.about = element("footer", { className: "faint" });
    this.onChoice = onChoice;
    const terms = Object.entries(FIGURES).map(([name, text]) => element("div", {}, element("dt", {}, name), " ", element("dd", {}, text)));
    const heads = element(
      "div",
      { className: "figures heads faint", "aria-hidden": true },
      ...Object.keys(FIGURES).map((name) => element("span", {}, name)),
    );
    const figure = element("figure", {}, this.mesh.stage, this.caption, this.examples.node);
    const table = element("div", {}, element("dl", {}, ...terms), heads, this.list, this.about);
    this.body = element("div", { className: "atlas", hidden: true }, figure, table);
    this.beside = element("select", { onchange: () => this.onChoice(this.name, this.beside.value) });
    this.pages = element("div");
    this.guide = element("div", { hidden: true }, element("label", { className: "beside" }, "Put beside it ", this.beside), this.pages);
    root.append(this.classes, this.body, this.guide);
  }

  async show(wanted, beside) {
    const { classes } = await api.model();
    const name = classes.includes(wanted) ? wanted : classes[0];
    const names = classes.includes(beside) && beside !== name ? [name, beside] : [name];
    this.#wanted = names;
    if (!this.classes.children.length) {
      const buttons = classes.map((each) => element("button", { type: "button", onclick: () => this.onChoice(each) }, each));
      const options = classes.map((each) => element("option", { value: each }, each));
      this.menu = element("select", { "aria-label": "Class", onchange: () => this.onChoice(this.menu.value) }, ...options);
      this.beside.append(element("option", { value: "" }, "no other class"), ...options.map((option) => option.cloneNode(true)));
      this.classes.append(...(classes.length > MOST_BUTTONS ? [this.menu] : buttons));
    }
    this.menu.value = this.name; // until the new one has come
    const atlases = await Promise.all(names.map(api.atlas));
    const [atlas] = atlases;
    if (names !== this.#wanted) return;
    this.name = name;
    for (const button of this.classes.querySelectorAll("button")) button.setAttribute("aria-pressed", button.textContent === name);
    this.menu.value = name;
    this.mesh.load(atlas.mesh, null);
    this.guide.hidden = !(atlas.shape || (this.mesh.flat && atlas.concepts.some((concept) => concept.examples || concept.look)));
    this.body.hidden = !this.guide.hidden && !atlas.shape;
    this.whyFlat = atlas.shape?.why_flat;
    this.beside.value = names[1] ?? "";
    if (!this.guide.hidden) this.pages.replaceChildren(guideTo(atlases));
    if (this.body.hidden) return;
    // Without 3D there is less to see here than in the guide.
    if (this.mesh.flat) this.guide.after(this.body);
    else this.guide.before(this.body);
    this.body.classList.toggle("flat", this.mesh.flat);
    this.concepts = atlas.concepts.toSorted((a, b) => b.importance - a.importance);
    this.spotlight.clear();
    this.list.replaceChildren(...this.concepts.map((concept) => this.#row(concept)));
    const sources = distinct(atlas.concepts.map((concept) => SOURCES[concept.named_by] ?? concept.named_by));
    const { photos, split, mesh } = atlas.measured_on;
    this.about.textContent = `Measured on ${photos} objects of the ${split} split (mesh: ${mesh}). The names come from ${sources.join(", ")}.`;
    this.#light();
  }

  #row(concept) {
    const values = [concept.importance.toFixed(3), percent(concept.presence), concept.consistency?.toFixed(2) ?? "–"];
    const cell = (value, at) => Object.assign(element("span", {}, value), { title: Object.keys(FIGURES)[at] });
    const row = this.spotlight.row(
      concept,
      concept.off
        ? element("span", { className: "faint" }, "switched off")
        : element("span", { className: "figures" }, ...values.map(cell)),
    );
    row.classList.toggle("off", concept.off);
    if (!concept.off)
      row.setAttribute("aria-label", [concept.name, ...Object.keys(FIGURES).map((name, at) => `${name} ${values[at]}`)].join(", "));
    return row;
  }

  #light() {
    const lit = this.spotlight.concept;
    const shown = lit ? [lit] : this.concepts.filter((concept) => !concept.off && concept.part !== "whole object").slice(0, 2 * AT_FIRST);
    this.mesh.paint(shown);
    if (lit) this.mesh.turnTo(lit);
    const flat = this.whyFlat
      ? `This is a typical photo's outline. The class has no 3D: ${this.whyFlat}.`
      : "This model has no 3D, so the square is the object's box.";
    const turning = this.mesh.flat ? flat : "Drag to turn it.";
    const checked =
      lit?.precision == null
        ? ""
        : ` Its heatmap peaks on a labelled ${lit.part} in ${percent(lit.precision)} of ${lit.precision_photos} objects.`;
    this.caption.textContent = `${lit ? `Where “${lit.name}” lands.` : "The most important concepts."}${checked} ${turning}`;
    this.examples.show(lit ? [lit] : [], (concept) => (concept.examples ? api.examples(this.name, concept.index) : null));
  }
}
