// The menu of models. Choosing one loads the page afresh, so that no two models' concepts can mix.

import * as api from "./api.js";
import { $, element } from "./dom.js";

const PICKED = "#picked"; // after the view's own hash, so that the new page gives the menu its focus back

// The photo crosses to the new page through the browser's database, from which it is deleted at once.
function stored(use) {
  return new Promise((resolve, reject) => {
    const opening = indexedDB.open("cave");
    opening.onupgradeneeded = () => opening.result.createObjectStore("carried");
    opening.onerror = reject;
    opening.onsuccess = () => {
      const transaction = opening.result.transaction("carried", "readwrite");
      const request = use(transaction.objectStore("carried"));
      transaction.oncomplete = () => resolve(request.result);
      transaction.onabort = reject;
      opening.result.close();
    };
  }).catch(() => null); // storage may be switched off
}

export async function carriedPhoto() {
  const take = (store) => {
    const request = store.get("photo");
    store.clear();
    return request;
  };
  return picked ? stored(take) : null;
}

export async function offerModels(photoOnShow) {
  const { models } = await api.models();
  const unique = (key, model) => models.filter((other) => other[key] === model[key]).length === 1;
  const choices = models.map((model) => {
    const key = ["name", "folder"].find((each) => unique(each, model)) ?? "version";
    return { value: model[key], text: key === "name" ? model.name : `${model.name} (${model[key]})` };
  });
  // In the order that the service tries them.
  const places = ["version", "folder", "name"].map((key) => models.findIndex((model) => model[key] === api.chosen));
  const current = places.find((place) => place >= 0);
  if (api.chosen && current === undefined) choices.unshift({ value: api.chosen, text: api.chosen });
  const select = $("#picker select");
  select.replaceChildren(...choices.map(({ text, value }) => element("option", { value }, text)));
  const reset = () => {
    select.selectedIndex = current ?? 0;
  };
  reset();
  // Back may bring this page out of the browser's cache, with the menu as it was left.
  addEventListener("pageshow", reset);
  select.onchange = async () => {
    if (photoOnShow()) await stored((store) => store.put(photoOnShow(), "photo"));
    location.assign(`?${new URLSearchParams({ model: select.value })}${location.hash.split("/")[0]}${PICKED}`);
  };
  $("#picker").hidden = choices.length < 2;
  if (picked) select.focus();
}

const picked = location.hash.endsWith(PICKED);
if (picked) history.replaceState(null, "", location.href.slice(0, -PICKED.length));
