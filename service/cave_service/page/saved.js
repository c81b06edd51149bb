// Starts a saved HTML file, from the content that `saving.js` put in it.

import { element, loadImage } from "./dom.js";
import { Explanation } from "./explanation.js";
import { readMaps } from "./photo.js";
import { questionOf } from "./wording.js";

const { scene, atlases, verified, examples } = JSON.parse(document.querySelector("#content").textContent);
const [image, maps, main] = [await loadImage(scene.image), await readMaps(scene.answer), document.querySelector("main")];
main.replaceChildren(); // the still picture, which is for readers that run no scripts
if (questionOf(scene)) main.before(element("h2", {}, questionOf(scene)));
const view = new Explanation(main, { examplesOf: async (name, index) => examples[`${name}/${index}`] });
view.show({ ...scene, image });
view.add({ explained: scene.answer, atlases, verified, maps });
