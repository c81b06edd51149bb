// The wall of parts, and the audit's findings.

import { $, element, percent } from "./dom.js";
import { decide } from "./store.js";
import { button, thumbnail } from "./viewer.js";

const row = (...children) => element("div", { className: "row" }, ...children);
const pictures = (spots) => element("div", { className: "thumbnails" }, ...spots.map(thumbnail));
const card = (...children) => element("div", { className: "card" }, ...children);
const cards = new Map(); // by part, so that a name which is being typed outlasts an answer

function partCard(part) {
  const name = element("input", { maxLength: 80, "aria-label": `The name of ${part}` });
  name.onfocus = () => name.select();
  name.onchange = () => decide({ do: "name", part, text: name.value });
  const off = button("Switch off", () => decide({ do: "off", part }));
  const [facts, strip] = [element("span", { className: "faint" }), element("div")];
  let shown = "";
  const update = ({ name: text, classes, share, spots }) => {
    if (document.activeElement !== name) name.value = text;
    off.disabled = name.disabled = !classes.length;
    const where = classes.length > 3 ? `${classes.length} classes` : classes.join(", ");
    facts.textContent = classes.length ? `${percent(share)} of the score, in ${where}` : "It is switched off.";
    if (shown !== String(spots)) strip.replaceChildren(pictures(spots));
    shown = String(spots);
  };
  return { node: card(row(name, off, facts), strip), update };
}

export function showParts({ parts }) {
  for (const [part, { node }] of cards) if (!parts.some((each) => each.part === part)) node.remove();
  for (const each of parts) {
    if (!cards.get(each.part)?.node.isConnected) $("#wall").append(cards.set(each.part, partCard(each.part)).get(each.part).node);
    cards.get(each.part).update(each);
  }
}

// Each gives what is doubted, the pictures, and the words and decision for accepting it.
const KINDS = {
  suspect: ({ name, part, label, reason, spots }) => [
    `${label}, ${name}. ${reason}`,
    spots,
    "Switch it off",
    { do: "off", part, only: label },
  ],
  label: ({ photo, label, files: [[file, now]] }) => [
    `${file} is labelled ${now}, and looks more like ${label}.`,
    [[photo]],
    `Label it ${label}`,
    { do: "label", photo, label },
  ],
  duplicate: ({ photo, other, files }) => [
    `${files.map(([file, label]) => `${file} (${label})`).join(" and ")} are nearly the same.`,
    [[photo], [other]],
    "Leave the first out",
    { do: "exclude", photo },
  ],
};
const TITLES = { suspect: "Parts that may be shortcuts", label: "Likely wrong labels", duplicate: "Near-duplicates" };

export function showFindings({ findings }) {
  const groups = Object.entries(TITLES).map(([kind, title]) => {
    const own = findings.filter((each) => each.kind === kind);
    const nodes = own.map((finding) => {
      const [text, spots, accept, decision] = KINDS[kind](finding);
      const dismiss = button("Dismiss", () => decide({ do: "dismiss", finding: finding.key }));
      return card(
        element("p", {}, text),
        pictures(spots),
        row(
          button(accept, () => decide(decision)),
          dismiss,
        ),
      );
    });
    return element("section", { id: `${kind}s` }, element("h3", {}, `${title} (${own.length})`), ...nodes);
  });
  $("#doubts").replaceChildren(...groups);
}
