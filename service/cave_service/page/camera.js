// The camera: take a photo to explain, or answer what it sees as fast as the service can.

import * as api from "./api.js";
import { $, canvasOf, element } from "./dom.js";
import { attempt } from "./messages.js";
import { rememberedRates } from "./rates.js";
import { verdictOf } from "./wording.js";

const LIVE_QUALITY = 0.9;
const PHOTO_QUALITY = 0.95;
const FAULTS = {
  NotAllowedError: "This page was not allowed to use the camera. Allow that in the browser, and try again.",
  NotFoundError: "No camera was found.",
};

const video = $("#viewfinder video");
let opened = new AbortController();
let live = new AbortController();

async function open() {
  close();
  opened = new AbortController();
  const { signal } = opened;
  const wanted = { video: { facingMode: "environment", width: { ideal: 1920 } } };
  const stream = await navigator.mediaDevices.getUserMedia(wanted).catch((error) => {
    throw new Error(FAULTS[error.name] ?? "The camera could not be started. Another program may be using it.");
  });
  const stop = () => {
    for (const track of stream.getTracks()) track.stop();
  };
  if (signal.aborted) return stop();
  signal.addEventListener("abort", stop);
  stream.getVideoTracks()[0].onended = close;
  video.srcObject = stream;
  await video.play();
  $("#viewfinder").hidden = false;
  $("#shoot").focus();
}

function close() {
  live.abort();
  opened.abort();
  video.srcObject = null;
  $("#viewfinder").hidden = true;
}

async function frame(quality) {
  const canvas = canvasOf(video.videoWidth, video.videoHeight);
  canvas.getContext("2d").drawImage(video, 0, 0);
  const blob = await new Promise((resolve) => canvas.toBlob(resolve, "image/jpeg", quality));
  return new File([blob], "camera.jpg", { type: "image/jpeg" });
}

// One frame is on its way at a time, so that answers never fall behind.
async function answerLive() {
  if ($("#viewfinder").hidden) return;
  live.abort();
  live = new AbortController();
  const { signal } = live;
  $("#live").ariaPressed = "true";
  try {
    const rates = rememberedRates(await api.model());
    while (!signal.aborted) {
      const answer = await api.classify(await frame(LIVE_QUALITY), rates, signal);
      signal.throwIfAborted();
      const outcome = answer.decision?.outcome;
      const badge = outcome && element("span", { className: `outcome ${outcome}` }, outcome);
      $("#seen").replaceChildren(element("h2", {}, verdictOf(answer), " ", badge), element("p", {}, answer.summary));
    }
  } finally {
    if (signal === live.signal) {
      $("#seen").replaceChildren(); // an old answer must not stand for what is in view now
      $("#live").ariaPressed = "false";
    }
  }
}

export function offerCamera(onPhoto) {
  // Browsers give a page the camera only on localhost or by HTTPS.
  $("#use-camera").hidden = !navigator.mediaDevices;
  $("#use-camera").onclick = () => attempt(open);
  $("#live").onclick = () => ($("#live").ariaPressed === "true" ? live.abort() : attempt(answerLive));
  $("#shoot").onclick = async () => {
    const file = await frame(PHOTO_QUALITY);
    close();
    onPhoto(file);
  };
  $("#shut").onclick = close;
  // Back may bring the page out of the browser's cache, and the camera must not be on meanwhile.
  for (const name of ["pagehide", "hashchange"]) addEventListener(name, close);
}
