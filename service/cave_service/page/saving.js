// Save an explanation as a picture, or as one HTML file that needs nothing else.

import * as api from "./api.js";
import { canvasOf, dataUrl, drawBadge, element, percent, plain } from "./dom.js";
import { boxOf, effectOf, findingOf, nearness, provenance, questionOf, score, scored, summaryOf, verdictOf } from "./wording.js";

const IMPORT = /^(import .* from |\} from )"\.\/(.+)";$/gm;

// Each question about a photo gets a name of its own.
function download(blob, scene, suffix) {
  const box = boxOf(scene);
  const words = `${questionOf(scene) || "why"} ${box ? `box ${box.join(" ")}` : ""}`.toLowerCase().match(/[\p{L}\p{N}]+/gu);
  const name = `${scene.name.replace(/\.[^.]*$/, "") || "photo"}.${words.join("-").slice(0, 100)}.${suffix}`;
  const link = element("a", { href: URL.createObjectURL(blob), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

const titleOf = (scene) =>
  [questionOf(scene), scene.answer.decision && `${scene.answer.decision.outcome.toUpperCase()}:`, verdictOf(scene.answer)]
    .filter(Boolean)
    .join(" ");

function pictureOf(view) {
  const { scene, shown, marks } = view;
  const { answer } = scene;
  const [width, margin, panel] = [1400, 40, 560];
  const canvas = canvasOf(width, 2000);
  const context = canvas.getContext("2d");
  const write = (text, x, y, size, fillStyle = "#1c1c1c", room = width - margin - x) => {
    Object.assign(context, { font: `${size}px system-ui, sans-serif`, fillStyle, textBaseline: "middle" });
    context.fillText(plain(text), x, y, room);
  };
  const paragraph = (text, y, size, colour) => {
    const letters = Math.floor((2.05 * (width - 2 * margin)) / size);
    for (const line of text.match(new RegExp(`\\S.{0,${letters}}(?=\\s|$)|\\S{${letters}}`, "gu"))) {
      y += 1.4 * size;
      write(line, margin, y, size, colour);
    }
    return y;
  };
  context.fillStyle = "#fff";
  context.fillRect(0, 0, width, canvas.height);
  write(titleOf(scene), margin, 52, 38);

  const photo = view.photo.canvas;
  view.photo.draw({ hints: false });
  const zoom = Math.min(800 / photo.width, panel / photo.height);
  context.drawImage(photo, margin, 96 + (panel - photo.height * zoom) / 2, photo.width * zoom, photo.height * zoom);
  if (!view.mesh.flat && !view.blank) {
    const mesh = canvasOf(1000, 2 * panel);
    view.mesh.draw(mesh);
    context.drawImage(mesh, 860, 96, 500, panel);
  }

  let y = paragraph(summaryOf(scene), 660, 24) + 10;
  for (const [at, finding] of (answer.findings ?? []).entries()) y = paragraph(`${at + 1}. ${findingOf(finding)}`, y, 24);
  const { names, most } = scored(answer);
  for (const name of view.blank || answer.findings ? [] : names) {
    y += 44;
    write(`${name} ${score(answer.logits[name])}`, margin, y, 22, undefined, 250);
    let x = 300;
    for (const piece of name === answer.target ? marks.parts : [{ contribution: answer.logits[name] }]) {
      const length = (piece.contribution / most) * (width - margin - 300);
      context.fillStyle = shown.includes(piece) ? piece.colour : "#b8bcc4";
      context.fillRect(x, y - 16, Math.max(Math.min(length, 1), length - 2), 32);
      x += length;
    }
  }
  shown.forEach((mark, rank) => {
    const left = margin + 660 * (rank % 2);
    if (rank % 2 === 0) y += 46;
    drawBadge(context, left + 17, y, 17, mark);
    const figures = [
      mark.share && percent(mark.share),
      effectOf(mark, answer.logits[answer.target]),
      "similarity" in mark && nearness(mark),
    ];
    write(
      [mark.lackedBy ? `missing for ${mark.lackedBy}: ${mark.name}` : mark.name, ...figures].filter(Boolean).join(", "),
      left + 44,
      y,
      22,
      undefined,
      600,
    );
  });
  const cut = canvasOf(width, paragraph(provenance(scene), y + 24, 18, "#585d66") + 32);
  cut.getContext("2d").drawImage(canvas, 0, 0);
  return cut;
}

// The service draws a scorecard, so that it is the same as that of `cave explain`.
async function cardOf(scene, { request, options }) {
  const card = await createImageBitmap(await api.picture(request.photo.file, options));
  const canvas = canvasOf(card.width, card.height + 30);
  const context = Object.assign(canvas.getContext("2d"), { fillStyle: "#fff", font: "14px system-ui, sans-serif" });
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.drawImage(card, 0, 0);
  Object.assign(context, { fillStyle: "#585d66" }).fillText(plain(provenance(scene)), 28, card.height + 8, card.width - 56);
  return canvas;
}

export async function savePicture(view, shown) {
  const { scene } = view;
  const canvas = view.carded ? await cardOf(scene, shown) : pictureOf(view);
  download(await new Promise((resolve) => canvas.toBlob(resolve)), scene, "png");
}

async function source(name) {
  const reply = await fetch(`page/${name}`).catch(() => null);
  if (!reply?.ok) throw new api.Refusal("The service cannot be reached.", 0);
  return reply.text();
}

// A module and all that it imports. A data: URL has no folder, so they find each other by name.
async function modulesFrom(first) {
  const found = new Map([[first, ""]]);
  for (const name of found.keys()) {
    const text = (await source(name)).replace(IMPORT, (_, start, other) => {
      if (!found.has(other)) found.set(other, "");
      return `${start}"${other}";`;
    });
    found.set(name, await dataUrl(new Blob([text], { type: "text/javascript" })));
  }
  return Object.fromEntries(found);
}

export async function savePage(view, explained) {
  // All that the view holds is taken now, since another answer may come while the rest is fetched.
  const { scene, atlases, verified } = view;
  const content = {
    scene: { ...scene, answer: { ...explained, overlay: null }, image: scene.image.toDataURL("image/jpeg", 0.9) },
    atlases,
    verified,
    examples: {},
  };
  const still = element(
    "div",
    {},
    element("h2", {}, titleOf(scene)),
    element("p", {}, summaryOf(scene)),
    element("img", {
      src: pictureOf(view).toDataURL("image/jpeg", 0.9),
      alt: "The photo with its heatmaps, and the scores",
      className: "still",
    }),
    view.carded && element("div", { className: "carded" }, view.lists.cloneNode(true)),
    element("p", { className: "faint" }, provenance(scene)),
  );
  for (const button of still.querySelectorAll(".hide")) button.remove();
  for (const atlas of view.carded ? [] : atlases) {
    for (const { id, index } of atlas.concepts.filter((concept) => concept.examples))
      content.examples[id] = await api.examples(atlas.class, index);
  }
  const imports = await modulesFrom("saved.js");
  const json = (value) => JSON.stringify(value).replaceAll("<", "\\u003c");
  const page = `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
${element("title", {}, `${scene.name}: CAVE explanation`).outerHTML}
<link rel="icon" href="data:,">
<style>${await source("style.css")}</style>
<header><h1>CAVE <span>shows why</span></h1></header>
<main>${still.outerHTML}</main>
<script type="application/json" id="content">${json(content)}</script>
<script type="importmap">${json({ imports })}</script>
<script type="module">import "saved.js";</script>
</html>
`;
  download(new Blob([page], { type: "text/html" }), scene, "html");
}
