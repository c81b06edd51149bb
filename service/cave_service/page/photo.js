// The photo with its heatmaps and boxes. Dragging on it draws a box, or paints what to hide.

import { canvasOf, drawBadge, element, loadImage, rgb } from "./dom.js";
import { strength } from "./marks.js";
import { nearestPlace } from "./wording.js";

const LONGEST = 1024; // the canvas's long side, so that small photos get sharp badges
const MAP_SIDE = 320; // maps are smooth, so they are tinted small
const BRUSH_GRID = 32; // squares along the long side of what is in view
const GREY = "rgb(124 116 104)"; // as the service hides
export const LEAST_BOX = 16; // the service's smallest, in the photo's pixels

// The maps' values, by a concept's index or a contrast's side.
export async function readMaps({ concepts, contrast, region }) {
  const [width, height] = [region[2] - region[0], region[3] - region[1]];
  const shrink = MAP_SIDE / Math.max(width, height);
  const canvas = canvasOf(width * shrink, height * shrink);
  const context = canvas.getContext("2d", { willReadFrequently: true });
  const layers = new Map();
  for (const [key, heatmap] of [...concepts.map((each) => [each.index, each.heatmap]), ...Object.entries(contrast?.heatmaps ?? {})]) {
    context.drawImage(await loadImage(`data:image/png;base64,${heatmap.data}`), 0, 0, canvas.width, canvas.height);
    const { data } = context.getImageData(0, 0, canvas.width, canvas.height);
    layers.set(
      key,
      new Float32Array(data.length / 4).map((_, at) => data[4 * at] * heatmap.scale),
    );
  }
  return { region, layers, sums: new WeakMap(), width: canvas.width, height: canvas.height };
}

// A mark's map, and a high percentile to scale it by, as in the service's overlay.
function sumOf({ layers, sums }, mark) {
  if (!sums.has(mark)) {
    const values = mark.layers.map((key) => layers.get(key)).reduce((a, b) => a.map((value, at) => value + b[at]));
    const sorted = values.slice().sort();
    sums.set(mark, { values, top: sorted[Math.floor(0.995 * sorted.length)] || sorted.at(-1) || 1 });
  }
  return sums.get(mark);
}

// A small box is shown close up, with its surroundings.
function windowOn(box, size) {
  const [width, height] = size;
  const reach = box && 1.6 * Math.max((box[2] - box[0]) / width, (box[3] - box[1]) / height);
  if (!box || reach > 0.75) return [0, 0, width, height];
  const [x, y] = [width, height].map((side, axis) =>
    Math.max(0, Math.min(side * (1 - reach), (box[axis] + box[axis + 2] - side * reach) / 2)),
  );
  return [x, y, x + width * reach, y + height * reach];
}

export class PhotoView {
  tool = null;
  plain = false; // without heatmaps, so that its own colours can be checked
  scene = null;
  maps = null;
  size = [1, 1];
  scale = 1;
  #shown = [];
  #hint = null;
  #stroke = null; // the points of the drag in progress

  constructor(actions) {
    this.canvas = element("canvas", { role: "img", className: actions ? "boxing" : "" });
    this.stage = element("div", { className: "stage" }, this.canvas);
    if (!actions) return;
    this.canvas.onpointerdown = (event) => {
      // A finger scrolls, unless a tool has been picked.
      if (event.button || !this.scene || (event.pointerType === "touch" && !this.tool)) return;
      this.#stroke = [this.point(event)];
      this.canvas.setPointerCapture(event.pointerId);
    };
    this.canvas.onpointermove = (event) => {
      this.#stroke?.push(this.point(event));
      if (this.#stroke) this.draw();
    };
    this.canvas.onpointerup = () => {
      if (!this.#stroke) return;
      if (this.tool === "brush") return actions.hide({ name: "a painted region", items: this.#painted() });
      const box = this.#dragged();
      const least = Math.max(LEAST_BOX, LONGEST / this.scale / 60); // less is a shaky click
      if (Math.min(box[2] - box[0], box[3] - box[1]) >= least) actions.box(box);
    };
    this.canvas.onlostpointercapture = () => {
      this.#stroke = null;
      this.draw();
    };
  }

  use(tool) {
    this.tool = tool;
    this.#stroke = null;
    this.canvas.classList.toggle("armed", Boolean(tool));
    this.draw();
  }

  // Boxes are in the photo's own pixels; the scene's `image` may be smaller.
  load(scene) {
    const size = [scene.answer.image.width, scene.answer.image.height];
    // An answer may come in the middle of a stroke, whose points are the photo's and so stay true.
    if (scene.image !== this.scene?.image) this.#stroke = null;
    this.window = windowOn(scene.box, size);
    const [x0, y0, x1, y1] = this.window;
    Object.assign(this, { scene, size, maps: null, scale: LONGEST / Math.max(x1 - x0, y1 - y0) });
    [this.canvas.width, this.canvas.height] = [x1 - x0, y1 - y0].map((side) => Math.max(1, Math.round(side * this.scale)));
    this.#hint = null;
    this.#shown = [];
  }

  paint(marks) {
    this.#shown = this.maps ? marks : [];
    const names = this.#shown.map((mark) => mark.name).join(", ");
    this.canvas.setAttribute("aria-label", names ? `The photo, with heatmaps of: ${names}.` : "The photo.");
    this.draw();
  }

  // Outlines a box that is only on offer.
  hint(box) {
    this.#hint = box;
    this.draw();
  }

  draw({ hints = true } = {}) {
    if (!this.scene) return;
    const { image, box, answer } = this.scene;
    const context = this.canvas.getContext("2d");
    const brushing = this.#stroke && this.tool === "brush";
    context.drawImage(image, ...this.#place([0, 0, ...this.size]));
    context.fillStyle = GREY;
    for (const each of [...(answer.hidden?.boxes ?? []), ...(brushing ? this.#painted() : [])])
      context.fillRect(...this.#place(each).map((value, at) => (at > 1 ? value + 1 : value)));
    const shown = this.#stroke || this.plain ? [] : this.#shown;
    const mapped = shown.filter((mark) => mark.layers);
    if (mapped.length) {
      // The photo's own colours would pass for concepts', but they may be the reason too.
      context.save();
      Object.assign(context, { globalCompositeOperation: "saturation", fillStyle: "#80808080" });
      context.fillRect(0, 0, this.canvas.width, this.canvas.height);
      context.restore();
    }
    const badges = mapped.length ? this.#tint(context, mapped) : [];
    if (box) this.#outline(context, box, "#fff");
    if (nearestPlace(answer)) this.#outline(context, nearestPlace(answer), "#f0e442");
    if (answer.findings && !this.plain) this.#findings(context, answer.findings);
    for (const mark of shown.filter((each) => !each.layers)) badges.push([mark, ...this.#outline(context, mark.box, mark.colour)]);
    if (!answer.findings) this.#badges(context, badges); // one would cover a small defect
    const offered = this.#stroke && !brushing ? this.#dragged() : hints && this.#hint;
    if (offered) this.#outline(context, offered, "#fff", [14, 10]);
  }

  #tint(context, marks) {
    const { region, width, height } = this.maps;
    const sums = marks.map((mark) => sumOf(this.maps, mark));
    const most = Math.max(...sums.map((sum) => sum.top));
    const layers = marks.map((mark, n) => ({
      mark,
      tint: rgb(mark.colour),
      values: sums[n].values,
      gain: 1 / (0.8 * (mark.together ? most : sums[n].top)),
      strength: strength(mark, marks),
      best: 0,
      at: 0,
    }));
    const level = (layer, at) => Math.tanh(layer.values[at] * layer.gain) * layer.strength;
    const tints = new ImageData(width, height);
    for (let at = 0; at < width * height; at++) {
      let top = layers[0];
      for (const layer of layers) if (level(layer, at) > level(top, at)) top = layer;
      if (top.values[at] > top.best) Object.assign(top, { best: top.values[at], at });
      tints.data.set(top.tint, 4 * at);
      tints.data[4 * at + 3] = 200 * Math.min(1, (level(top, at) - 0.15) / 0.65);
    }
    const small = canvasOf(width, height);
    small.getContext("2d").putImageData(tints, 0, 0);
    const [x, y, across, down] = this.#place(region);
    context.drawImage(small, x, y, across, down);
    return layers
      .filter(({ best }) => best)
      .map(({ mark, at }) => [mark, x + ((at % width) / width) * across, y + (at / width / height) * down]);
  }

  // Each moves until it is clear of the others, and a line leads back to its place.
  #badges(context, badges) {
    const radius = 11 / (this.#zoom() || 0.6);
    const within = (value, side) => Math.max(radius, Math.min(side - radius, value));
    const taken = [];
    for (const [mark, left, top] of badges) {
      let [x, y] = [within(left, this.canvas.width), within(top, this.canvas.height)];
      const step = y < this.canvas.height / 2 ? radius : -radius;
      while (taken.some(([u, v]) => Math.hypot(x - u, y - v) < 1.9 * radius)) y += step;
      taken.push([x, y]);
      for (const [strokeStyle, lineWidth] of Math.abs(y - top) > radius
        ? [
            ["#fff", radius / 3],
            [mark.colour, radius / 6],
          ]
        : []) {
        Object.assign(context, { strokeStyle, lineWidth }).stroke(new Path2D(`M${x} ${y}L${left} ${top}`));
      }
      drawBadge(context, x, y, radius, mark);
    }
  }

  #findings(context, findings) {
    const radius = 11 / (this.#zoom() || 0.6);
    const badges = findings.map(({ outline, box }, at) => {
      const [left, top, width, height] = this.#place(box);
      const path = new Path2D();
      // A line would cover a small defect, so that gets a ring.
      const ring = Math.max(width, height) < 2 * radius ? 1.6 * radius : 0;
      if (ring) path.arc(left + width / 2, top + height / 2, ring, 0, 2 * Math.PI);
      const corners = outline.map(([x, y]) => this.#place([x, y, x, y]));
      for (const [x, y] of ring ? [] : corners) path.lineTo(x, y);
      path.closePath();
      Object.assign(context, { strokeStyle: "#fff", lineWidth: radius / 2.5, lineJoin: "round" }).stroke(path);
      Object.assign(context, { strokeStyle: "#f00", lineWidth: radius / 5 }).stroke(path);
      const [x, y] = corners.reduce((a, b) => (a[0] + a[1] < b[0] + b[1] ? a : b));
      return [{ badge: at + 1, colour: "#d00000" }, x - radius - ring / 2, y - radius - ring / 2];
    });
    this.#badges(context, badges);
  }

  #outline(context, box, colour, dashes = []) {
    context.setLineDash(dashes);
    for (const [strokeStyle, lineWidth] of [
      ["#000", 8],
      [colour, 4],
    ])
      Object.assign(context, { strokeStyle, lineWidth }).strokeRect(...this.#place(box));
    context.setLineDash([]);
    return this.#place(box);
  }

  #place(box) {
    const [x0, y0, x1, y1] = box;
    return [x0 - this.window[0], y0 - this.window[1], x1 - x0, y1 - y0].map((value) => value * this.scale);
  }

  #dragged() {
    const [start, end] = [this.#stroke[0], this.#stroke.at(-1)];
    return [Math.min, Math.max].flatMap((pick) => [0, 1].map((axis) => pick(start[axis], end[axis])));
  }

  // The squares near the stroke, joined along each row.
  #painted() {
    const side = Math.ceil(LONGEST / this.scale / BRUSH_GRID);
    const points = this.#stroke.flatMap((to, at) => {
      const from = this.#stroke[at - 1] ?? to;
      const steps = 1 + Math.ceil(Math.hypot(to[0] - from[0], to[1] - from[1]) / side);
      return Array.from({ length: steps }, (_, step) => to.map((value, axis) => value + ((from[axis] - value) * step) / steps));
    });
    const boxes = [];
    for (let y = Math.floor(this.window[1]); y < this.window[3]; y += side) {
      for (let x = Math.floor(this.window[0]); x < this.window[2]; x += side) {
        if (!points.some(([u, v]) => Math.hypot(x + side / 2 - u, y + side / 2 - v) < 1.8 * side)) continue;
        if (boxes.at(-1)?.[1] === y && boxes.at(-1)[2] === x) boxes.at(-1)[2] += side;
        else boxes.push([x, y, x + side, y + side]);
      }
    }
    return boxes;
  }

  // Screen pixels to one of the canvas's, which is centred in its element.
  #zoom() {
    return Math.min(this.canvas.clientWidth / this.canvas.width, this.canvas.clientHeight / this.canvas.height);
  }

  point({ clientX, clientY }) {
    const { left, top, width, height } = this.canvas.getBoundingClientRect();
    return [clientX - left - width / 2, clientY - top - height / 2].map((offset, axis) => {
      const value = Math.round(offset / this.#zoom() / this.scale + (this.window[axis] + this.window[axis + 2]) / 2);
      return Math.max(0, Math.min(this.size[axis], value));
    });
  }
}
