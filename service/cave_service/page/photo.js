// The photo with its heatmaps, and a box that can be dragged on it.

import { canvasOf, drawBadge, element, loadImage, rgb } from "./dom.js";

const LONGEST = 1024; // the canvas's long side, so that small photos get sharp badges
const MAP_SIDE = 320; // maps are smooth, so they are tinted small
export const LEAST_BOX = 16; // the service's smallest, in the photo's pixels

// For each concept's index, its map scaled to 0..1 by a high percentile, as in the service's overlay.
export async function readMaps({ concepts, region }) {
  const [width, height] = [region[2] - region[0], region[3] - region[1]];
  const shrink = MAP_SIDE / Math.max(width, height);
  const canvas = canvasOf(width * shrink, height * shrink);
  const context = canvas.getContext("2d", { willReadFrequently: true });
  const levels = new Map();
  for (const { index, heatmap } of concepts) {
    context.drawImage(await loadImage(`data:image/png;base64,${heatmap.data}`), 0, 0, canvas.width, canvas.height);
    const { data } = context.getImageData(0, 0, canvas.width, canvas.height);
    const grey = new Uint8Array(data.length / 4).map((_, at) => data[4 * at]);
    const top = grey.slice().sort()[Math.floor(0.995 * grey.length)] || 255;
    levels.set(index, Float32Array.from(grey, (value) => value / top));
  }
  return { region, levels, width: canvas.width, height: canvas.height };
}

export class PhotoView {
  #shown = [];
  #dragged = null;

  constructor(onBox) {
    this.canvas = element("canvas", { role: "img", className: onBox ? "boxing" : "" });
    this.stage = element("div", { className: "stage" }, this.canvas);
    if (!onBox) return;
    let start = null;
    this.canvas.onpointerdown = (event) => {
      if (event.button || !this.image) return;
      start = this.#point(event);
      this.canvas.setPointerCapture(event.pointerId);
    };
    this.canvas.onpointermove = (event) => {
      if (!start) return;
      const end = this.#point(event);
      this.#dragged = [Math.min, Math.max].flatMap((pick) => [0, 1].map((i) => pick(start[i], end[i])));
      this.draw();
    };
    this.canvas.onpointerup = () => {
      const box = this.#dragged;
      const least = Math.max(LEAST_BOX, Math.max(...this.size) / 60); // less is a shaky click
      if (box && Math.min(box[2] - box[0], box[3] - box[1]) >= least) onBox((this.box = box));
    };
    this.canvas.onlostpointercapture = () => {
      start = this.#dragged = null;
      this.draw();
    };
  }

  // `size` is the photo's own, in which boxes are given; `image` may be smaller.
  load(image, size, box, maps) {
    Object.assign(this, { image, size, box, maps, scale: LONGEST / Math.max(...size) });
    [this.canvas.width, this.canvas.height] = size.map((side) => Math.max(1, Math.round(side * this.scale)));
  }

  paint(concepts) {
    this.#shown = this.maps ? concepts : [];
    const names = this.#shown.map((concept) => concept.name).join(", ");
    this.canvas.setAttribute("aria-label", names ? `The photo, with heatmaps of: ${names}.` : "The photo.");
    this.draw();
  }

  draw() {
    if (!this.image) return;
    const { width, height } = this.canvas;
    const context = this.canvas.getContext("2d");
    context.drawImage(this.image, 0, 0, width, height);
    const tinted = this.#shown.length && !this.#dragged;
    if (tinted) {
      // The photo's own colours would pass for concepts'.
      context.save();
      Object.assign(context, { globalCompositeOperation: "saturation", fillStyle: "#808080d0" });
      context.fillRect(0, 0, width, height);
      context.restore();
    }
    if (this.#dragged ?? this.box) this.#drawBox(context, this.#dragged ?? this.box);
    if (tinted) this.#drawMaps(context);
  }

  #drawMaps(context) {
    const { region, levels, width, height } = this.maps;
    const layers = this.#shown.map((concept) => ({ concept, tint: rgb(concept.colour), values: levels.get(concept.index), best: -1, at: 0 }));
    const tints = new ImageData(width, height);
    for (let at = 0; at < width * height; at++) {
      let top = layers[0];
      for (const layer of layers) if (layer.values[at] > top.values[at]) top = layer;
      if (top.values[at] > top.best) Object.assign(top, { best: top.values[at], at });
      tints.data.set(top.tint, 4 * at);
      tints.data[4 * at + 3] = 200 * Math.min(1, (top.values[at] - 0.15) / 0.65);
    }
    const small = canvasOf(width, height);
    small.getContext("2d").putImageData(tints, 0, 0);
    const [x0, y0, x1, y1] = region.map((value) => value * this.scale);
    context.drawImage(small, x0, y0, x1 - x0, y1 - y0);
    const radius = 11 / (this.#zoom() || 0.6);
    const within = (value, side) => Math.max(radius, Math.min(side - radius, value));
    for (const { concept, at, best } of layers.reverse()) {
      const x = x0 + ((at % width) / width) * (x1 - x0);
      const y = y0 + (at / width / height) * (y1 - y0);
      if (best > 0) drawBadge(context, within(x, this.canvas.width), within(y, this.canvas.height), radius, concept);
    }
  }

  #drawBox(context, box) {
    const [x0, y0, x1, y1] = box.map((value) => value * this.scale);
    for (const [strokeStyle, lineWidth] of [["#000", 7], ["#fff", 3]]) {
      Object.assign(context, { strokeStyle, lineWidth });
      context.strokeRect(x0, y0, x1 - x0, y1 - y0);
    }
  }

  // Screen pixels to one of the canvas's, which is centred in its element.
  #zoom() {
    return Math.min(this.canvas.clientWidth / this.canvas.width, this.canvas.clientHeight / this.canvas.height);
  }

  #point({ clientX, clientY }) {
    const { left, top, width, height } = this.canvas.getBoundingClientRect();
    return [clientX - left - width / 2, clientY - top - height / 2].map((offset, axis) => {
      const value = Math.round(offset / this.#zoom() / this.scale + this.size[axis] / 2);
      return Math.max(0, Math.min(this.size[axis], value));
    });
  }
}
