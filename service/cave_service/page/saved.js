// Starts a saved HTML file, from the content that `saving.js` put in it.

import { loadImage } from "./dom.js";
import { Explanation } from "./explanation.js";
import { readMaps } from "./photo.js";

const { answer, atlas, box, photo, examples } = JSON.parse(document.querySelector("#content").textContent);
const view = new Explanation(document.querySelector("main"), { examplesOf: async (_, index) => examples[index] });
view.show({ answer, box, image: await loadImage(photo) });
view.add({ atlas, maps: await readMaps(answer) });
