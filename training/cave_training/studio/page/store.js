// The session as the server last gave it. Changes are sent one at a time, in their order.

import { $, element } from "./dom.js";

const POLL = 400; // milliseconds
export const store = { state: null, listeners: [], waiting: 0 };
let queue = Promise.resolve();

export const button = (text, onclick, more = {}) => element("button", { type: "button", onclick, ...more }, text);

export async function ask(path, body) {
  const options = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const reply = await fetch(path, options).catch(() => {
    throw new Error("The studio is not running. Start it again and open its new address, and it goes on from your last decision");
  });
  const content = await reply.json().catch(() => ({ detail: `The studio failed with status ${reply.status}` }));
  if (!reply.ok) throw new Error(content.detail);
  return content;
}

export function complain(error) {
  Object.assign($("#error"), { hidden: false, textContent: `${error.message[0].toUpperCase()}${error.message.slice(1)}.` });
}

export function send(path, body) {
  store.waiting++;
  [$("#working").hidden, $("#error").hidden, $("#undo").disabled] = [false, true, true];
  queue = queue
    .then(async () => {
      store.state = await ask(path, body);
    })
    .catch(complain)
    .then(async () => {
      store.waiting--;
      if (store.state) await Promise.all(store.listeners.map((listener) => listener(store.state)));
    })
    .catch(complain)
    .then(() => Object.assign($("#working"), { hidden: !store.waiting, textContent: "Working…" }));
  return queue;
}

export const decide = (decision) => send("decisions", decision);
export const undo = (step) => send("undo", { decision: step.id });

export function onSubmit(selector, action) {
  $(selector).onsubmit = (event) => {
    event.preventDefault();
    action();
  };
}

setInterval(async () => {
  const progress = store.waiting && (await ask("progress").catch(() => ""));
  if (store.waiting && progress) $("#working").textContent = `Working… ${progress}`;
}, POLL);

// The second half of a double click would land on whatever has taken the button's place.
addEventListener(
  "click",
  (event) => {
    if (event.detail < 2 || !(event.target instanceof Element && event.target.closest("button:not(#previous, #next)"))) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);
