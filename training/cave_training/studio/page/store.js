// The session as the server last gave it. Changes are sent one at a time, in their order.

import { $ } from "./dom.js";

export const store = { state: null, listeners: [] };
let queue = Promise.resolve();
let waiting = 0;

export async function ask(path, body) {
  const options = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const reply = await fetch(path, options).catch(() => {
    throw new Error("The studio is not running. Start it again, and it goes on from your last decision");
  });
  if (reply.status === 204) return null;
  const content = await reply.json().catch(() => ({ detail: `The studio failed with status ${reply.status}` }));
  if (!reply.ok) throw new Error(content.detail);
  return content;
}

export function complain(error) {
  Object.assign($("#error"), { hidden: false, textContent: `${error.message[0].toUpperCase()}${error.message.slice(1)}.` });
}

export function send(path, body) {
  waiting++;
  [$("#working").hidden, $("#error").hidden] = [false, true];
  queue = queue
    .then(async () => {
      store.state = await ask(path, body);
    })
    .catch(complain)
    .then(() => {
      $("#working").hidden = !--waiting;
      if (store.state) for (const listener of store.listeners) listener(store.state);
    })
    .catch(complain);
  return queue;
}

export const decide = (decision) => send("decisions", decision);

export function onSubmit(selector, action) {
  $(selector).onsubmit = (event) => {
    event.preventDefault();
    action();
  };
}
