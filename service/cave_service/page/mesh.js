// A class's mesh, painted with its concepts, that turns by dragging or by the arrow keys.

import { drawBadge, element, rgb } from "./dom.js";
import { strength } from "./marks.js";
import { Raster } from "./raster.js";

const USUAL = { azimuth: -40, elevation: 20, theta: 0 };
const BARE = [218, 218, 218];
const PALE = 0.15; // a class's own colours are made lighter, as in the service's renders
const [BRIGHT, PAINTED] = [0.3, 0.7]; // shares of a concept's relevance, from its densest face down
const IN_SIGHT = 0.2; // of a concept must be in view, or its badge would sit on stray paint
const KEYS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

// Each face's paint, which is full from 1. Scaled by the peak, one hot sliver would hide the bulk.
function levelsOf(values, areas) {
  const order = values.map((_, face) => face).sort((a, b) => values[b] - values[a]);
  let sum = 0;
  const sums = order.map((face) => {
    sum += values[face] * areas[face];
    return sum;
  });
  const [top, cut] = [BRIGHT, PAINTED].map((share) => values[order[sums.findIndex((s) => s >= share * sum)]]);
  const floor = Math.min(cut, top / 2);
  return values.map((value) => (value - floor) / (top - floor || 1));
}

export class MeshView {
  #shown = [];
  #waiting = false;
  #levels = new WeakMap();

  constructor() {
    this.canvas = element("canvas", { tabIndex: 0, role: "img" });
    this.reset = element("button", { type: "button", hidden: true, onclick: () => this.#turnBack() }, "Reset view");
    this.stage = element("div", { className: "stage" }, this.canvas, this.reset);
    new ResizeObserver(() => this.#redraw()).observe(this.stage);
    let last = null;
    this.canvas.onpointerdown = (event) => {
      last = event;
      this.canvas.setPointerCapture(event.pointerId);
    };
    this.canvas.onpointermove = (event) => {
      if (!last) return;
      this.#turn((last.clientX - event.clientX) / 2, (event.clientY - last.clientY) / 2);
      last = event;
    };
    this.canvas.onlostpointercapture = () => (last = null);
    this.canvas.onkeydown = (event) => {
      if (!KEYS[event.key]) return;
      event.preventDefault();
      this.#turn(...KEYS[event.key].map((step) => 15 * step));
    };
  }

  load(mesh, pose) {
    if (mesh !== this.mesh) this.raster = mesh && new Raster(mesh);
    this.mesh = mesh;
    this.#shown = [];
    this.flat = Boolean(mesh?.vertices.every(([, y]) => y === 0));
    this.home = this.flat ? { azimuth: 0, elevation: 0, theta: 0 } : (pose ?? USUAL);
    this.#turnBack();
  }

  paint(concepts) {
    this.#shown = concepts;
    this.#redraw();
  }

  draw(canvas, shown = this.#shown) {
    const { width, height } = canvas;
    const context = canvas.getContext("2d");
    context.clearRect(0, 0, width, height);
    if (!this.mesh) return;
    const { seen, shades } = this.raster.draw(this.pose, width, height);
    const paints = this.#paints(shown);
    const parts = this.mesh.parts.faces;
    const edge = (a, b) => a !== b && (b < 0 || parts[a] !== parts[b] || this.raster.creased(a, b));
    const picture = context.createImageData(width, height);
    const radius = Math.max(width / 44, (10 * width) / (canvas.clientWidth || width));
    const columns = Math.ceil(width / radius);
    const crowds = new Map(shown.map((concept) => [concept, new Map()]));
    for (let at = 0; at < seen.length; at++) {
      const face = seen[at];
      if (face < 0) continue;
      const { colour, concept, value } = paints[face];
      const outlined = edge(face, seen[at + 1] ?? -1) || edge(face, seen[at + width] ?? -1) || seen[at - 1] < 0 || seen[at - width] < 0;
      for (let i = 0; i < 3; i++) picture.data[4 * at + i] = colour[i] * shades[face] * (outlined ? 0.55 : 1);
      picture.data[4 * at + 3] = 255;
      const square = Math.floor(at / width / radius) * columns + Math.floor((at % width) / radius);
      crowds.get(concept)?.set(square, (crowds.get(concept).get(square) ?? 0) + value);
    }
    context.putImageData(picture, 0, 0);
    const taken = [];
    const faces = new Set(seen);
    for (const [concept, crowd] of crowds) {
      if (this.#shareOn(concept, faces) < IN_SIGHT) continue;
      // A badge goes where most of its paint shows, clear of the other badges.
      const steps = [-2, -1, 0, 1, 2];
      const around = (at) => steps.flatMap((y) => steps.map((x) => crowd.get(at + y * columns + x) ?? 0)).reduce((a, b) => a + b);
      const scored = [...crowd].map(([at, own]) => [at, own * around(at)]);
      const squares = scored.sort((a, b) => b[1] - a[1]).map(([at]) => [at % columns, Math.floor(at / columns)]);
      const place = squares.find(([x, y]) => taken.every(([u, v]) => Math.hypot(x - u, y - v) >= 2));
      if (!place) continue;
      taken.push(place);
      drawBadge(context, ...place.map((value) => (value + 0.5) * radius), radius, concept);
    }
  }

  // Turns to the side that shows most of the mark, if this one shows little.
  turnTo(mark) {
    if (!this.mesh || this.flat) return;
    const share = (pose) => this.#shareOn(mark, new Set(this.raster.draw(pose, 200, 200).seen));
    if (share(this.pose) >= 1.5 * IN_SIGHT) return;
    const poses = [20, 55, -30].flatMap((elevation) =>
      [0, 45, -45, 90, -90, 135, -135, 180].map((turn) => ({ azimuth: this.pose.azimuth + turn, elevation, theta: 0 })),
    );
    const shares = poses.map(share);
    const best = poses[shares.findIndex((value) => value >= 0.8 * Math.max(...shares))];
    if (best) this.#turn(best.azimuth - this.pose.azimuth, best.elevation - this.pose.elevation);
  }

  #valuesOf(mark) {
    const rows = (mark.members ?? [mark.index]).map((index) => this.mesh.concepts[index].values);
    return rows.reduce((a, b) => a.map((value, face) => Math.max(value, b[face])));
  }

  #shareOn(mark, faces) {
    const amounts = this.#valuesOf(mark).map((value, face) => value * this.raster.areas[face]);
    const sum = (values) => values.reduce((a, b) => a + b, 0);
    return sum(amounts.filter((_, face) => faces.has(face))) / sum(amounts);
  }

  #paints(shown) {
    const rows = shown.map((concept) => {
      if (!this.#levels.has(concept)) this.#levels.set(concept, levelsOf(this.#valuesOf(concept), this.raster.areas));
      return { concept, tint: rgb(concept.colour), gain: strength(concept, shown), values: this.#levels.get(concept) };
    });
    return this.mesh.faces.map((_, face) => {
      const best = rows.reduce((a, b) => (b.values[face] > a.values[face] ? b : a), rows[0]);
      const value = Math.min(1, best?.values[face] ?? 0);
      const own = this.mesh.colours?.[face].map((level) => 255 * PALE + (1 - PALE) * level) ?? BARE;
      if (value <= 0) return { colour: own };
      return { colour: own.map((bare, i) => bare + best.gain * Math.sqrt(value) * (best.tint[i] - bare)), concept: best.concept, value };
    });
  }

  #turnBack() {
    this.pose = { ...this.home };
    if (document.activeElement === this.reset) this.canvas.focus();
    this.reset.hidden = true;
    this.#redraw();
  }

  #turn(across, down) {
    if (!this.mesh || this.flat) return;
    this.pose.azimuth += across;
    this.pose.elevation = Math.max(-89, Math.min(89, this.pose.elevation + down));
    this.reset.hidden = false;
    this.#redraw();
  }

  #redraw() {
    if (this.#waiting) return;
    this.#waiting = true;
    requestAnimationFrame(() => {
      this.#waiting = false;
      const { canvas, stage } = this;
      if (!stage.clientWidth) return;
      const fine = Math.min(2, 1000 / stage.clientWidth);
      Object.assign(canvas, { width: stage.clientWidth * fine, height: stage.clientHeight * fine });
      this.draw(canvas);
      if (!this.mesh) return;
      const azimuth = ((Math.round(this.pose.azimuth) % 360) + 360) % 360;
      const view = this.flat ? "as a flat layout" : `in 3D, from azimuth ${azimuth}°. The arrow keys turn it`;
      const names = this.#shown.map((concept) => concept.name).join(", ") || "no concept";
      canvas.setAttribute("aria-label", `${this.mesh.class} ${view}. Showing: ${names}.`);
    });
  }
}
