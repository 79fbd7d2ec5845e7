// The page's localised strings, from the language's page.toml.
export const strings = await (await fetch("strings.json")).json();

export function getText(key, slots = {}) {
  return strings.text[key].replace(/\{(\w+)\}/g, (_, slot) => slots[slot]);
}

document.documentElement.lang = strings.language;
document.title = strings.titles.idle;
for (const element of document.querySelectorAll("[data-text]")) element.textContent = getText(element.dataset.text);
for (const element of document.querySelectorAll("[data-label]")) element.ariaLabel = getText(element.dataset.label);
