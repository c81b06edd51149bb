// The ways that a photo arrives, and a picture of it to draw on.

import * as api from "./api.js";
import { $, canvasOf, loadImage } from "./dom.js";

export function listenForPhotos(onPhoto, onNoFile) {
  for (const [button, name] of [
    ["#choose", "#file"],
    ["#take", "#camera"],
  ]) {
    const input = $(name);
    $(button).onclick = () => input.click();
    input.onchange = () => {
      if (input.files.length) onPhoto(input.files[0]);
      input.value = ""; // or choosing the same file again would do nothing
    };
  }
  const hover = (on) => (event) => {
    event.preventDefault();
    document.body.classList.toggle("dropping", on);
  };
  addEventListener("dragover", hover(true));
  addEventListener("dragleave", hover(false));
  addEventListener("drop", (event) => {
    hover(false)(event);
    if (event.dataTransfer.files.length) onPhoto(event.dataTransfer.files[0]);
    else onNoFile();
  });
  addEventListener("paste", (event) => {
    if (event.clipboardData.files.length) onPhoto(event.clipboardData.files[0]);
    else if (!(event.target instanceof HTMLInputElement)) onNoFile();
  });
}

// Browsers agree with the service on which way up a JPEG is. For the rest it is asked.
export async function pictureOf(file, { width, height }, signal) {
  const [first, second] = new Uint8Array(await file.slice(0, 2).arrayBuffer());
  let image = first === 0xff && second === 0xd8 && (await decode(file).catch(() => null));
  if (image?.naturalWidth !== width || image.naturalHeight !== height) image = await decode(await api.preview(file, signal));
  const shrink = Math.min(1, 1024 / Math.max(width, height));
  const canvas = canvasOf(width * shrink, height * shrink);
  const context = Object.assign(canvas.getContext("2d"), { imageSmoothingQuality: "high" });
  context.drawImage(image, 0, 0, canvas.width, canvas.height);
  return canvas;
}

function decode(blob) {
  const url = URL.createObjectURL(blob);
  return loadImage(url).finally(() => URL.revokeObjectURL(url));
}
