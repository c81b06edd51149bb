// Buttons that stand for concepts. Hovering or focusing one lights it, and pressing keeps it lit.

import { element, inkOn } from "./dom.js";

export const painted = (concept) => ({ background: concept.colour, color: inkOn(concept.colour) });

export class Spotlight {
  #buttons = [];
  #hovered = null;
  #focused = null;
  #kept = null;

  constructor(onChange) {
    this.onChange = onChange;
  }

  get concept() {
    return this.#hovered ?? this.#focused ?? this.#kept;
  }

  clear() {
    this.#buttons = [];
    this.#hovered = this.#focused = this.#kept = null;
  }

  button(concept, properties, ...children) {
    const button = element("button", { type: "button", "aria-pressed": false, ...properties }, ...children);
    const on = (name, change) => button.addEventListener(name, (event) => (change(event), this.#update()));
    on("pointerenter", (event) => (this.#hovered = event.pointerType === "touch" ? null : concept));
    on("pointerleave", () => (this.#hovered = null));
    on("focus", () => {
      if (button.matches(":focus-visible")) [this.#focused, this.#hovered] = [concept, null];
    });
    on("blur", () => (this.#focused = null));
    on("click", () => (this.#kept = this.#kept === concept ? null : concept));
    on("keydown", (event) => {
      if (event.key === "Escape") this.#hovered = this.#focused = this.#kept = null;
    });
    this.#buttons.push([button, concept]);
    return button;
  }

  row(concept, ...figures) {
    const badge = element("span", { className: "badge", style: painted(concept) }, concept.index);
    return this.button(concept, { className: "concept" }, badge, element("span", { className: "name" }, concept.name), ...figures);
  }

  #update() {
    for (const [button, concept] of this.#buttons) {
      button.setAttribute("aria-pressed", concept === this.#kept);
      button.classList.toggle("lit", concept === this.concept);
      button.classList.toggle("dim", Boolean(this.concept) && concept !== this.concept);
    }
    this.onChange();
  }
}

// A concept's patches from the training photos. `source(concept)` promises their picture, or is null.
export class Examples {
  node = element("figure", { className: "examples", hidden: true });

  async show(concept, source) {
    this.wanted = concept;
    const picture = concept && (await source(concept)?.catch(() => null));
    if (this.wanted !== concept) return;
    this.node.hidden = !picture;
    if (!picture) return;
    const caption = `The training photos that match “${concept.name}” best`;
    this.node.replaceChildren(element("img", { src: picture, alt: caption }), element("figcaption", {}, caption));
  }
}
