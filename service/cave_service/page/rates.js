// The menus of the rates at which a decision is made. The browser remembers them for each model.

import { $, distinct, element } from "./dom.js";

const MENUS = { miss_rate: "#rate", false_alarm_rate: "#alarms" };
const USUAL = [0.001, 0.01, 0.02, 0.05, 0.1, 0.2];
const inWords = (rate) => `${Number((100 * rate).toPrecision(3))}%`;

const offered = ({ least_miss_rate: least, false_alarm_rate }) => ({
  miss_rate: least ? distinct([Math.ceil(100 * least) / 100, ...USUAL]).filter((rate) => rate >= least && rate < 1) : [],
  false_alarm_rate: false_alarm_rate ? USUAL : [],
});

export function offerRates(model, onChange) {
  for (const [name, rates] of Object.entries(offered(model))) {
    const own = element("option", { value: "" }, model[name] ? `${inWords(model[name])} (the model's own)` : "none");
    const options = rates.toSorted((a, b) => a - b).map((value) => element("option", { value }, inWords(value)));
    $(`${MENUS[name]} select`).replaceChildren(own, ...options);
    $(`${MENUS[name]} select`).onchange = () => onChange(chosen());
    $(MENUS[name]).hidden = !rates.length;
  }
}

const chosen = () => Object.fromEntries(Object.entries(MENUS).map(([name, id]) => [name, Number($(`${id} select`).value) || null]));

export function showRates(model, rates) {
  for (const [name, id] of Object.entries(MENUS)) $(`${id} select`).value = rates[name] ?? "";
  try {
    localStorage.setItem(`cave-rates ${model.name}`, JSON.stringify(rates));
  } catch {} // storage may be switched off
}

// A model that was trained again keeps its name, but may no longer support a rate.
export function rememberedRates(model) {
  try {
    const kept = Object.entries(JSON.parse(localStorage.getItem(`cave-rates ${model.name}`)));
    return Object.fromEntries(kept.filter(([name, rate]) => offered(model)[name].includes(rate)));
  } catch {
    return {};
  }
}
