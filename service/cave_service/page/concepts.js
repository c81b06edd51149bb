// Buttons that stand for parts and concepts. Hovering or focusing one lights it, and pressing keeps it lit.

import { canvasOf, element, inkOn, loadImage } from "./dom.js";

export const painted = (concept) => ({ background: concept.colour, color: inkOn(concept.colour) });

export const badgeOf = (concept) => element("span", { className: "badge", style: painted(concept) }, concept.badge);

export class Spotlight {
  #buttons = [];
  #hovered = null;
  #focused = null;
  #kept = null;

  constructor(onChange) {
    this.onChange = onChange;
    addEventListener("keydown", (event) => {
      if (event.key !== "Escape" || !this.concept) return;
      this.#hovered = this.#focused = this.#kept = null;
      this.#update();
    });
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
    const buttons = this.#buttons;
    // A button that is being replaced loses its focus, and must not light the next answer.
    const on = (name, change) =>
      button.addEventListener(name, (event) => {
        if (buttons !== this.#buttons) return;
        change(event);
        this.#update();
      });
    on("pointerenter", (event) => (this.#hovered = event.pointerType === "touch" ? null : concept));
    on("pointerleave", () => (this.#hovered = null));
    on("focus", () => {
      if (button.matches(":focus-visible")) [this.#focused, this.#hovered] = [concept, null];
    });
    on("blur", () => (this.#focused = null));
    on("click", () => (this.#kept = this.#kept === concept ? null : concept));
    this.#buttons.push([button, concept]);
    return button;
  }

  row(concept, ...figures) {
    return this.button(
      concept,
      { className: "concept" },
      badgeOf(concept),
      element("span", { className: "name" }, concept.name),
      ...figures,
    );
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

// Patches from the training photos. A concept's come as one picture, side by side.
export class Examples {
  node = element("div", { className: "examples", hidden: true });

  // `source(mark)` promises that picture, or is null.
  async show(marks, source) {
    this.wanted = marks;
    const pictures = await Promise.all(marks.map((mark) => source(mark)?.catch(() => null)));
    if (this.wanted !== marks) return;
    const figures = marks.map((mark, at) => {
      const caption = `The training photos that match “${mark.name}” best`;
      return pictures[at] && element("figure", {}, badgeOf(mark), element("img", { src: pictures[at], alt: caption, title: caption }));
    });
    this.node.replaceChildren(...figures.filter(Boolean));
    this.node.hidden = !this.node.children.length;
  }

  // This looks like that: the mark's best place in the photo, beside the patch most like it.
  pair(mark, { image, box, answer }, coming) {
    if (!coming) return null;
    const canvas = Object.assign(canvasOf(196, 96), {
      className: "pair",
      role: "img",
      title: "This photo, and the training photo most like it here",
    });
    const { width, height } = answer.image;
    const [x0, y0, x1, y1] = box ?? [0, 0, width, height];
    const side = Math.min(0.4 * Math.max(x1 - x0, y1 - y0), width, height);
    const corner = [width, height].map((most, axis) =>
      Math.max(0, Math.min(most - side, (mark.peak[axis] + mark.peak[axis + 2] - side) / 2)),
    );
    const context = canvas.getContext("2d");
    context.drawImage(image, ...[...corner, side, side].map((value) => (value * image.width) / width), 0, 0, 96, 96);
    coming.then(loadImage).then(
      (strip) => context.drawImage(strip, mark.nearest * strip.height, 0, strip.height, strip.height, 100, 0, 96, 96),
      () => canvas.remove(),
    );
    return canvas;
  }
}
