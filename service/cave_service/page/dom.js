// Small helpers for the document. Text only ever enters it as text nodes.

/** @returns {any} */
export const $ = (selector) => document.querySelector(selector);

export const distinct = (items) => [...new Set(items)];

// These codes would reverse the text after a name, so they are spelt out.
export const plain = (text) => text.replace(/[\u202a-\u202e\u2066-\u2069]/g, (code) => `\\u${code.charCodeAt(0).toString(16)}`);

/** @returns {any} */
export function element(tag, properties = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (name === "style") Object.assign(node.style, value);
    else if (name.startsWith("aria-") || name === "role") node.setAttribute(name, value);
    else node[name] = value;
  }
  node.append(...children.filter((child) => child || child === 0).map((child) => (typeof child === "string" ? plain(child) : child)));
  return node;
}

export function canvasOf(width, height) {
  return element("canvas", { width: Math.max(1, Math.round(width)), height: Math.max(1, Math.round(height)) });
}

export async function loadImage(source) {
  const image = new Image();
  await new Promise((resolve, reject) => {
    image.onload = resolve;
    image.onerror = () => reject(new Error("The browser could not show this picture."));
    image.src = source;
  });
  return image;
}

export function dataUrl(blob) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(blob);
  });
}

export function percent(share) {
  if (share > 0.995) return share === 1 ? "100%" : ">99%";
  return share > 0 && share < 0.005 ? "<1%" : `${Math.round(100 * share)}%`;
}

export function rgb(colour) {
  return [1, 3, 5].map((start) => parseInt(colour.slice(start, start + 2), 16));
}

// Black or white, whichever has more contrast.
export function inkOn(colour) {
  const [red, green, blue] = rgb(colour).map((value) => (value / 255) ** 2.2);
  return 0.2126 * red + 0.7152 * green + 0.0722 * blue > 0.18 ? "#000" : "#fff";
}

// A concept's number on its colour: the number tells concepts apart where colour cannot.
export function drawBadge(context, x, y, radius, concept) {
  context.save();
  context.beginPath();
  context.arc(x, y, radius, 0, 2 * Math.PI);
  Object.assign(context, { fillStyle: concept.colour, strokeStyle: "#fff", lineWidth: radius / 7 });
  context.fill();
  context.stroke();
  Object.assign(context, { fillStyle: inkOn(concept.colour), textAlign: "center", textBaseline: "middle" });
  context.font = `600 ${1.15 * radius}px system-ui, sans-serif`;
  context.fillText(concept.badge, x, y + radius / 16);
  context.restore();
}
