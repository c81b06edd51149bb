import { $, element } from "./dom.js";
import { showFindings, showParts } from "./cards.js";
import { showInbox } from "./inbox.js";
import { showChange, showQuality } from "./quality.js";
import { onSubmit, send, store } from "./store.js";

function showTab() {
  const tab = location.hash.slice(1) || "quality";
  for (const section of $("main").children) section.hidden = section.dataset.tab !== tab;
  $("aside").hidden = tab === "new" || tab === "save";
  for (const link of $("nav").children) link.ariaCurrent = link.hash === `#${tab}` ? "page" : null;
}

function showSaving({ model, steps, out, saved }) {
  $("#model").textContent = model;
  $("#out").defaultValue = out;
  $("#steps").replaceChildren(...steps.map((step) => element("li", {}, step)));
  $("#saved").textContent = saved ? `The model was saved in ${saved}, with these decisions in its decisions.json.` : "";
}

store.listeners.push(showQuality, showChange, showParts, showFindings, showInbox, showSaving);
addEventListener("hashchange", showTab);
$("#undo").onclick = () => send("undo", {});
onSubmit("#saving-form", () => send("save", { out: $("#out").value }));
showTab();
send("state");
