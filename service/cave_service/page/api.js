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

export function useKey(text) {
  key = text.trim();
  try {
    sessionStorage.setItem("cave-key", key);
  } catch {}
}

async function call(path, options = {}, { body, signal } = {}) {
  const query = new URLSearchParams(Object.entries(options).filter(([, value]) => value != null));
  // A header holds bytes, and the service compares a key's UTF-8.
  const headers = key ? { "X-API-Key": String.fromCharCode(...new TextEncoder().encode(key)) } : {};
  if (body) headers["Content-Type"] = "application/octet-stream";
  let reply;
  try {
    reply = await fetch(`${path}?${query}`, { method: body ? "POST" : "GET", body, headers, signal });
  } catch (error) {
    throw signal?.aborted ? error : new Refusal("The service cannot be reached.", 0);
  }
  if (reply.ok) return reply;
  throw new Refusal(inWords(reply, await reply.json().catch(() => ({}))), reply.status);
}

function inWords(reply, problem) {
  if (reply.status === 401) return key ? "That API key was not accepted." : "This service needs an API key.";
  if (problem.code === "not_ready") return "The service is still starting. Try again in a moment.";
  if (reply.status === 503) {
    const seconds = Number(reply.headers.get("Retry-After"));
    return `The service is busy. Try again in ${seconds > 1 ? `${seconds} seconds` : "a moment"}.`;
  }
  if (reply.status === 409) return "The service has changed its model. Reload this page.";
  if (problem.code === "no_image") return "This file is empty.";
  const detail = problem.detail ?? `the service answered with status ${reply.status}`;
  return `${detail[0].toUpperCase()}${detail.slice(1)}.`;
}

const json = async (...parts) => (await call(...parts)).json();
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
export const classify = (body, options, signal) => json("classify", options, { body, signal });
export const explain = (body, options, signal) => json("explain", options, { body, signal });
export const preview = async (body, signal) => (await call("preview", {}, { body, signal })).blob();

export function atlas(name) {
  return once(`atlas ${name}`, async () => {
    const [facts, mesh] = await Promise.all([json(classPath(name)), json(`${classPath(name)}/mesh`, { format: "json" })]);
    return { ...facts, mesh };
  });
}

export function examples(name, concept) {
  return once(`examples ${concept} ${name}`, async () =>
    dataUrl(await (await call(`${classPath(name)}/examples`, { concept })).blob()),
  );
}
