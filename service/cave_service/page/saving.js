// Save an explanation as a picture, or as one HTML file that needs nothing else.

import * as api from "./api.js";
import { canvasOf, dataUrl, drawBadge, element, percent } from "./dom.js";
import { headline, provenance, scoreLine } from "./explanation.js";

const MODULES = ["concepts.js", "dom.js", "explanation.js", "mesh.js", "photo.js", "raster.js", "saved.js"];

function download(blob, name) {
  const link = element("a", { href: URL.createObjectURL(blob), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

export async function savePicture(view, stem) {
  const { answer, box, shown } = view;
  const [width, margin, panel] = [1400, 40, 560];
  const canvas = canvasOf(width, 860 + 46 * Math.ceil(shown.length / 3));
  const context = canvas.getContext("2d");
  const write = (text, x, y, size, fillStyle = "#1c1c1c", room = width - 2 * margin) => {
    Object.assign(context, { font: `${size}px system-ui, sans-serif`, fillStyle, textBaseline: "middle" });
    context.fillText(text, x, y, room);
  };
  context.fillStyle = "#fff";
  context.fillRect(0, 0, width, canvas.height);
  write(headline(answer, box).join(answer.label === null ? ". " : ", "), margin, 52, 38);

  const photo = view.photo.canvas;
  const zoom = Math.min(800 / photo.width, panel / photo.height);
  context.drawImage(photo, margin, 96 + (panel - photo.height * zoom) / 2, photo.width * zoom, photo.height * zoom);
  const mesh = canvasOf(1000, 2 * panel);
  view.mesh.draw(mesh, shown);
  context.drawImage(mesh, 860, 96, 500, panel);

  write(scoreLine(answer), margin, 695, 26);
  const unit = (width - 2 * margin) / Math.max(...Object.values(answer.logits));
  let x = margin;
  for (const concept of answer.concepts) {
    context.fillStyle = shown.includes(concept) ? concept.colour : "#dadada";
    context.fillRect(x, 722, Math.max(0, concept.contribution * unit - 2), 40);
    x += concept.contribution * unit;
  }
  shown.forEach((concept, rank) => {
    const [left, y] = [margin + 440 * (rank % 3), 798 + 46 * Math.floor(rank / 3)];
    drawBadge(context, left + 17, y, 17, concept);
    const text = `${concept.name}, ${percent(concept.share)}`;
    const lines = text.length > 32 ? text.match(/\S.{0,43}(?=\s|$)|\S{44}/gu) : [text];
    lines.forEach((line, at) => write(line, left + 44, y + 18 * at - 9 * (lines.length - 1), text.length > 32 ? 16 : 24, undefined, 385));
  });
  write(provenance(answer), margin, canvas.height - 36, 18, "#585d66");
  download(await new Promise((resolve) => canvas.toBlob(resolve)), `${stem}.why.png`);
}

async function source(name) {
  const reply = await fetch(`page/${name}`).catch(() => null);
  if (!reply?.ok) throw new api.Refusal("The service cannot be reached.", 0);
  return reply.text();
}

export async function savePage(view, explained, stem) {
  const { atlas, box } = view;
  const content = { answer: { ...explained, overlay: null }, atlas, box, photo: view.photo.image.toDataURL("image/jpeg", 0.9), examples: {} };
  for (const { index } of explained.concepts) {
    if (atlas.concepts[index].examples) content.examples[index] = await api.examples(explained.target, index);
  }
  // A data: URL has no folder, so the modules find each other by name.
  const imports = {};
  for (const name of MODULES) {
    imports[name] = await dataUrl(new Blob([(await source(name)).replaceAll('from "./', 'from "')], { type: "text/javascript" }));
  }
  const json = (value) => JSON.stringify(value).replaceAll("<", "\\u003c");
  const page = `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>CAVE explanation</title>
<link rel="icon" href="data:,">
<style>${await source("style.css")}</style>
<header><h1>CAVE <span>shows why</span></h1></header>
<main></main>
<script type="application/json" id="content">${json(content)}</script>
<script type="importmap">${json({ imports })}</script>
<script type="module">import "saved.js";</script>
</html>
`;
  download(new Blob([page], { type: "text/html" }), `${stem}.why.html`);
}
