/** Light or dark: as the system is, until the person says otherwise. */

import { REPORT } from "../data/source.js";

const THEME_KEY = "theme";

export function recallTheme() {
  if (!REPORT) document.documentElement.dataset.theme = localStorage.getItem(THEME_KEY) ?? "";
}

export function switchTheme() {
  const { dataset } = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const wanted = (dataset.theme || system) === "dark" ? "light" : "dark";
  dataset.theme = wanted === system ? "" : wanted;
  if (!REPORT) localStorage.setItem(THEME_KEY, dataset.theme); // a report may be where there is no storage
}
