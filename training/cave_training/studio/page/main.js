import { $, element } from "./dom.js";
import { showFindings, showParts } from "./cards.js";
import { showInbox } from "./inbox.js";
import { showChange, showQuality } from "./quality.js";
import { button, onSubmit, send, store, undo } from "./store.js";
import { showDirections } from "./turning.js";

function showTab() {
  const tab = location.hash.slice(1) || "quality";
  for (const section of $("main").children) section.hidden = section.dataset.tab !== tab;
  for (const link of $("nav").children) link.ariaCurrent = link.hash === `#${tab}` ? "page" : null;
}

function stepRow(step) {
  const fault = step.fault && element("span", { className: "faint" }, ` It has no effect for now, since ${step.fault}.`);
  const remove = button("Remove", () => undo(step).then(() => $("#steps").focus()), { "aria-label": `Remove: ${step.text}` });
  return element("li", {}, step.text, fault, " ", remove);
}

function showSaving({ outlines, normal, model, steps, earlier, out, saved, warnings = [] }) {
  $("#model").textContent = model;
  for (const tab of ["parts", "findings"]) $(`nav [href="#${tab}"]`).hidden = Boolean(normal);
  $('nav [href="#directions"]').hidden = !outlines;
  $("#out").defaultValue = out;
  $("#steps").replaceChildren(...steps.map(stepRow));
  $("#earlier").hidden = !earlier.length;
  $("#earlier ol").replaceChildren(...earlier.map((text) => element("li", {}, text)));
  const lines = saved ? [`The model was saved in ${saved}, with these decisions in its decisions.json.`] : [];
  lines.push(...warnings.map((warning) => `Warning: ${warning}`));
  $("#saved").replaceChildren(...lines.map((line) => element("p", {}, line)));
}

store.listeners.push(showQuality, showChange, showParts, showFindings, showInbox, showDirections, showSaving);
addEventListener("hashchange", showTab);
onSubmit("#saving-form", () => store.waiting || send("save", { out: $("#out").value }));
showTab();
send("state");
