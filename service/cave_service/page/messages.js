// What the page tells its user: progress, failures with a way to try again, and the key prompt.

import * as api from "./api.js";
import { $ } from "./dom.js";

const waitingForKey = new Map(); // by slot, so that only the newest of each kind goes on
const working = new Map();

export function say(text, again = null, slot = "#message") {
  $(`${slot} p`).textContent = text;
  $(slot).hidden = !text;
  Object.assign($(`${slot} button`), { hidden: !again, onclick: again });
}

// Without `words`, that job has ended.
export function progress(job, words) {
  working.delete(job);
  if (words) working.set(job, words);
  $("#progress").textContent = [...working.values()].at(-1) ?? "";
  $("#working").hidden = !working.size;
}

// Asking again would not help.
export const isFinal = ({ status }) => status >= 400 && status < 500 && ![401, 408].includes(status);

// `kind` tells the jobs that wait for a key apart.
export async function attempt(work, { slot = "#message", kind = slot } = {}) {
  say("", null, slot);
  waitingForKey.delete(kind);
  try {
    await work();
  } catch (error) {
    if (error.name === "AbortError") return;
    const again = () => attempt(work, { slot, kind });
    if (error.status === 401) {
      waitingForKey.set(kind, again);
      return askForKey(error.message);
    }
    say(error.message, slot === "#message" && isFinal(error) ? null : again, slot);
  }
}

function askForKey(words) {
  $("#key p").textContent = words;
  $("#key").hidden = false;
  $("#key input").select();
}

$("#key").onsubmit = async (event) => {
  event.preventDefault();
  try {
    await api.useKey($("#key input").value);
  } catch (error) {
    return askForKey(error.message);
  }
  $("#key").hidden = true;
  const jobs = [...waitingForKey.values()];
  waitingForKey.clear();
  for (const again of jobs) again();
};
