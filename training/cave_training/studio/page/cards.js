// The wall of parts, and the audit's findings.

import { $, element, percent } from "./dom.js";
import { button, decide } from "./store.js";
import { thumbnail } from "./viewer.js";

const row = (...children) => element("div", { className: "row" }, ...children);
const pictures = (spots) => element("div", { className: "thumbnails" }, ...spots.map(thumbnail));
const captioned = (caption, photos) => element("figure", {}, pictures(photos.map((photo) => [photo])), element("figcaption", {}, caption));
const card = (...children) => element("div", { className: "card" }, ...children);
const some = (classes) => (classes.length > 3 ? `${classes.length} classes` : classes.join(", "));
const cards = new Map(); // by part, so that a name which is being typed outlasts an answer

function partCard(part) {
  const name = element("input", { maxLength: 80, "aria-label": `The name of ${part}` });
  name.onfocus = () => name.select();
  name.onchange = () => decide({ do: "name", part, text: name.value });
  const [off, on] = ["off", "on"].map((state) => button(`Switch ${state}`, () => decide({ do: state, part })));
  const [facts, strip] = [element("span", { className: "faint" }), element("div")];
  let shown = "";
  const update = ({ name: text, classes, off: without, share, spots }) => {
    if (document.activeElement !== name) name.value = text;
    [off.hidden, on.hidden] = [!classes.length, !without.length];
    const but = without.length ? ` It is off in ${some(without)}.` : "";
    facts.textContent = classes.length ? `${percent(share)} of the score, in ${some(classes)}.${but}` : "It is switched off.";
    if (shown !== String(spots)) strip.replaceChildren(pictures(spots));
    shown = String(spots);
  };
  return { node: card(row(name, off, on, facts), strip), update };
}

export function showParts({ parts }) {
  for (const [part, { node }] of cards) if (!parts.some((each) => each.part === part)) node.remove();
  for (const each of parts) {
    if (!cards.get(each.part)?.node.isConnected) $("#wall").append(cards.set(each.part, partCard(each.part)).get(each.part).node);
    cards.get(each.part).update(each);
  }
}

// Each gives a finding's pictures, and the words and the decision for accepting it.
const KINDS = {
  suspect: ({ part, label, spots }) => [pictures(spots), "Switch it off", { do: "off", part, only: label }],
  label: ({ photo, label, typical }) => [
    row(captioned("This photo", [photo]), ...typical.map(([name, photos]) => captioned(`Typical of ${name}`, photos))),
    `Label it ${label}`,
    { do: "label", photo, label },
  ],
  duplicate: ({ photo, other }) => [pictures([[photo], [other]]), "Leave the first out", { do: "exclude", photo }],
};
const TITLES = { suspect: "Parts that may be shortcuts", label: "Likely wrong labels", duplicate: "Near-duplicates" };

export function showFindings({ findings }) {
  const groups = Object.entries(TITLES).map(([kind, title]) => {
    const own = findings.filter((each) => each.kind === kind);
    const nodes = own.map((finding) => {
      const [shown, words, decision] = KINDS[kind](finding);
      const accept = button(words, () => decide(decision));
      const dismiss = button("Dismiss", () => decide({ do: "dismiss", finding: finding.key }));
      return card(element("p", {}, finding.text), shown, row(accept, dismiss));
    });
    return element("section", { id: `${kind}s` }, element("h3", {}, `${title} (${own.length})`), ...nodes);
  });
  $("#doubts").replaceChildren(...groups);
}
