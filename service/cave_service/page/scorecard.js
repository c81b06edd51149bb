// The scorecard of a model of close-ups: a row for each part, with its pictures and its look in words.

import { badgeOf } from "./concepts.js";
import { element, percent } from "./dom.js";
import { effectLine, hideButton } from "./lists.js";
import { isNumbered, titleOf } from "./wording.js";

const MOST_CONTRASTED = 4;

export const isCarded = (answer) => [...answer.parts, ...(answer.contrast?.parts ?? [])].some((part) => part.place);

export class Scorecard {
  #fills = [];

  // The pictures come with the heatmaps, by `add`. Their room is kept, so that nothing moves then.
  rows({ answer }, marks, spotlight, onHide) {
    this.#fills = [];
    const { target, contrast } = answer;
    const columns = contrast
      ? { example: target, close_up: "This photo", rival_example: contrast.rival }
      : { close_up: "This photo", example: "Most alike in training" };
    const cells = (tag, name, properties) =>
      Object.entries(columns).map(([key, head]) => {
        const cell = element(tag, { className: "close-up", ...properties(head) });
        this.#fills.push((parts) => {
          cell.hidden = !parts.some((part) => part[key]);
          const source = parts.find((part) => part.name === name)?.[key];
          if (source) cell.append(element("img", { src: source, alt: `${head}: ${name}` }));
        });
        return cell;
      });
    const row = (mark, look, figure) => {
      const words = element("span", { className: "words" }, element("b", {}, badgeOf(mark), " ", titleOf(mark)), look, figure);
      return spotlight.button(mark, { className: "concept" }, ...cells("span", mark.name, () => ({})), words);
    };
    const lookOf = (part, more = "") => element("span", { className: "look" }, (part.look ?? "of mixed colours") + more);
    const scored = (mark) => {
      const figure = element("span", { className: "faint" }, `${percent(mark.share)} of the score `, effectLine(mark, answer));
      return element("div", { className: "line" }, row(mark, lookOf(mark), figure), hideButton(mark, onHide));
    };
    const contrasted = (mark) =>
      row(
        mark,
        lookOf(mark, mark.rival_look ? `; in ${contrast.rival}, usually ${mark.rival_look}` : ""),
        element("span", { className: "faint" }, `${percent(mark.weight)} of the difference, for ${mark.side ? contrast.rival : target}`),
      );
    const listed = contrast ? [...marks.ahead, ...marks.behind].sort((a, b) => b.weight - a.weight).slice(0, MOST_CONTRASTED) : marks.parts;
    if (!listed.length) return [];
    const naming = "A part with only a number can be named by the model's owner, with “cave-train studio MODEL DATA”. ";
    return [
      element("h3", {}, contrast ? `Why not ${contrast.rival}?` : `What matched ${target}`),
      element("div", { className: "heads faint", "aria-hidden": true }, ...cells("span", null, (head) => ({ textContent: head }))),
      element("div", { className: "parts", role: "group", "aria-label": "Parts" }, ...listed.map(contrast ? contrasted : scored)),
      element("p", { className: "faint note" }, listed.some(isNumbered) && naming, "What is chequered was not read."),
    ];
  }

  add(explained) {
    for (const fill of this.#fills.splice(0)) fill(explained.contrast?.parts ?? explained.parts);
  }
}
