// The atlas of a model without 3D, as a field guide: typical patches of each concept, and of another class beside them.

import * as api from "./api.js";
import { badgeOf } from "./concepts.js";
import { element, percent } from "./dom.js";

// `atlases` are of one class or two. Each row is a part of the first, the most important first.
export function guideTo(atlases) {
  const [first] = atlases;
  const ranked = first.concepts.toSorted((a, b) => b.importance - a.importance);
  const entry = (atlas, concept) => {
    if (!concept) return element("div", { className: "faint" }, `${atlas.class} has no such part.`);
    const picture = element("img", { alt: `Typical examples of “${concept.name}” in ${atlas.class}` });
    picture.style.maskSize = `${100 / concept.examples}%`;
    if (concept.examples)
      api.examples(atlas.class, concept.index).then(
        (source) => Object.assign(picture, { src: source }),
        () => picture.replaceWith("The examples could not be loaded."),
      );
    const facts = [
      concept.look && `usually ${concept.look}`,
      `importance ${concept.importance.toFixed(3)}`,
      `in ${percent(concept.presence)} of its photos`,
    ];
    const words = concept.off ? "switched off" : facts.filter(Boolean).join("; ");
    const name = element("b", { className: "name" }, concept.name);
    const caption = element("figcaption", {}, badgeOf(concept), " ", name, " ", words);
    return element("figure", { className: concept.off ? "off" : "" }, caption, concept.examples > 0 && picture);
  };
  const twin = (atlas, concept) => (atlas === first ? concept : atlas.concepts.find((each) => each.badge === concept.badge));
  const heads = atlases.map((atlas) => element("h2", {}, atlas.class));
  const rows = ranked.flatMap((concept) => atlases.map((atlas) => entry(atlas, twin(atlas, concept))));
  const columns = { gridTemplateColumns: `repeat(${atlases.length}, minmax(0, 48rem))` };
  return element("div", { className: "guide", style: columns }, ...heads, ...rows);
}
