// Calls to the service, and its refusals in plain words.

import { dataUrl } from "./dom.js";

export class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

let key = "";
try {
  key = sessionStorage.getItem("cave-key") ?? "";
} catch {} // storage may be switched off

// The page is of one model for as long as it is open, so that no two models' concepts can mix.
export const chosen = new URLSearchParams(location.search).get("model");

const PATIENCE = 60_000; // ms; longer than the service lets a request wait

// It is kept only if the service accepts it.
export async function useKey(text) {
  await call("models", { model: null }, { tried: text.trim() });
  key = text.trim();
  try {
    sessionStorage.setItem("cave-key", key);
  } catch {}
}

export function untilAborted(promise, signal) {
  const aborted = new Promise((_, reject) => signal.addEventListener("abort", () => reject(signal.reason)));
  return Promise.race([promise, aborted]);
}

// Returns the whole body, so that the time limit covers it too.
async function call(path, options = {}, { body = undefined, signal = undefined, tried = key } = {}) {
  const query = new URLSearchParams(Object.entries({ model: chosen, ...options }).filter(([, value]) => value != null));
  // A header holds bytes, and the service compares a key's UTF-8.
  const headers = tried ? { "X-API-Key": String.fromCharCode(...new TextEncoder().encode(tried)) } : {};
  if (body) headers["Content-Type"] = "application/octet-stream";
  const late = new AbortController();
  const timer = setTimeout(() => late.abort(), PATIENCE + (body?.size ?? 0) / 100);
  let reply, content;
  try {
    const stop = AbortSignal.any([late.signal, ...(signal ? [signal] : [])]);
    reply = await fetch(`${path}?${query}`, { method: body ? "POST" : "GET", body, headers, signal: stop });
    content = await reply.blob();
  } catch {
    signal?.throwIfAborted();
    throw new Refusal(late.signal.aborted ? "The service took too long to answer." : "The service cannot be reached.", 0);
  } finally {
    clearTimeout(timer);
  }
  if (reply.ok) return content;
  const problem = await parsed(content).catch(() => ({}));
  const fault = body && FILE_FAULTS[problem.code];
  throw new Refusal(fault ? `${body.name} ${fault}.` : inWords(reply, problem, tried), reply.status);
}

const FILE_FAULTS = {
  no_image: "is empty",
  bad_image: "is damaged or cut short, so it cannot be read",
  unsupported_format: "is not a photo that can be read. Use JPEG, PNG, WebP, AVIF, HEIC, TIFF, BMP or GIF",
  image_too_large: "is too large for this service. Save a smaller copy, and choose that",
  image_too_small: "is too small: each side needs 16 pixels",
};

function inWords(reply, problem, tried) {
  if (reply.status === 401) return tried ? "That API key was not accepted." : "This service needs an API key.";
  if (problem.code === "not_ready") return "The service is still starting. Try again in a moment.";
  if (reply.status === 503) {
    const seconds = Number(reply.headers.get("Retry-After"));
    return `The service is busy. Try again in ${seconds > 1 ? `${seconds} seconds` : "a moment"}.`;
  }
  if (reply.status === 409) return "The service does not have this model. Choose another, or reload this page.";
  const detail = problem.detail ?? `the service answered with status ${reply.status}`;
  return `${detail[0].toUpperCase()}${detail.slice(1)}.`;
}

const parsed = async (blob) => JSON.parse(await blob.text());
const json = async (path, options, sending) => parsed(await call(path, options, sending));
const remembered = new Map();

// What never changes for a model is asked for once, unless asking fails.
function once(name, fetchIt) {
  if (!remembered.has(name)) {
    remembered.set(name, fetchIt());
    remembered.get(name).catch(() => remembered.delete(name));
  }
  return remembered.get(name);
}

const classPath = (name) => `concepts/${encodeURIComponent(name)}`;

export const model = () => once("model", () => json("model"));
export const models = () => once("models", () => json("models", { model: null }));
export const classify = (body, options, signal) => answerFrom("classify", body, options, signal);
export const explain = (body, options, signal) => answerFrom("explain", body, options, signal);
export const picture = (body, options) => call("explain", { ...options, format: "png" }, { body });
export const preview = (body, signal) => call("preview", {}, { body, signal });

async function answerFrom(route, body, options, signal) {
  const answer = await json(route, options, { body, signal });
  // What the page has kept of the classes is the old model's.
  if (answer.model.version !== (await model()).version) throw new Refusal("The service has changed its model. Reload this page.", 409);
  return answer;
}

export function atlas(name) {
  return once(`atlas ${name}`, async () => {
    const [facts, mesh] = await Promise.all([json(classPath(name)), json(`${classPath(name)}/mesh`, { format: "json" })]);
    return { ...facts, mesh };
  });
}

export function examples(name, concept) {
  return once(`examples ${concept} ${name}`, async () => dataUrl(await call(`${classPath(name)}/examples`, { concept })));
}
