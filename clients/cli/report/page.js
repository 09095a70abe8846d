"use strict";

// Only one page of groups, and one strip of each group's copies, is ever in the document.
const ITEMS_A_PAGE = { groups: 30, featureless: 60, errors: 100 };
const COPIES_A_STRIP = 11;
// As previews.c writes them.
const PREVIEWS_AN_ELEMENT = 64;
const DIFFERENCES = ["mirrored", "turned", "cropped", "bordered"];

const byId = (id) => document.getElementById(id);
const findings = JSON.parse(byId("findings").textContent);
const previewElements = document.querySelectorAll("script.previews");
const isAgainst = findings.against.count > 0;

const numbers = new Intl.NumberFormat("en");
const count = (number, one, many = `${one}s`) =>
  `${numbers.format(number)} ${number === 1 ? one : many}`;

function formatBytes(bytes) {
  const units = ["B", "kB", "MB", "GB", "TB"];
  let unit = 0;
  for (; bytes >= 999.5 && unit < units.length - 1; unit++) bytes /= 1000;
  return `${bytes.toFixed(unit > 0 && bytes < 99.95 ? 1 : 0)} ${units[unit]}`;
}

// Spells out the characters that would hide, or turn the text around them about.
const visible = (name) =>
  name.replace(
    /[\p{Cc}\u2028-\u202e\u2066-\u2069]/gu,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );

// Some systems store an accent apart from its letter.
const fold = (text) => text.normalize().toLowerCase();

function pictureOf([name, size, width, height, preview, distance, differences, inArchive]) {
  return { name, size, width, height, preview, distance, differences, inArchive };
}

const items = {
  groups: findings.groups.listed.map(([total, freed, kept, copies]) => ({
    total,
    freed,
    kept: pictureOf(kept),
    copies: copies.map(pictureOf),
  })),
  featureless: findings.featureless.listed.map(pictureOf),
  errors: findings.errors.listed.map(([name, message]) => ({ name, message })),
};

const names = new Intl.Collator("en", { numeric: true });
const furthest = (group) => group.copies[0].distance;
const ORDERS = {
  freed: (a, b) => b.freed - a.freed || b.total - a.total,
  copies: (a, b) => b.total - a.total || b.freed - a.freed,
  furthest: (a, b) => furthest(b) - furthest(a),
  closest: (a, b) => furthest(a) - furthest(b),
  name: (a, b) => names.compare(a.kept.name, b.kept.name),
};

// Strings among the children become text, never markup.
function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

function nameOf(item) {
  const name = visible(item.name);
  const cut = name.lastIndexOf("/") + 1;
  return make("div", "name", make("span", "folder", name.slice(0, cut)), name.slice(cut));
}

function frameOf(picture) {
  if (!picture.preview) return make("div", "frame", "No preview");
  const index = picture.preview - 1;
  const lines = previewElements[Math.floor(index / PREVIEWS_AN_ELEMENT)].textContent.split("\n");
  const image = make("img");
  image.alt = "";
  image.src = `data:image/jpeg;base64,${lines[index % PREVIEWS_AN_ELEMENT]}`;
  return make("div", "frame", image);
}

function cardOf(picture, className, tags) {
  const facts = [
    picture.width && `${picture.width} × ${picture.height}`,
    picture.size && formatBytes(picture.size),
    picture.inArchive && "in an archive",
  ];
  const caption = make(
    "figcaption",
    "",
    make("div", "tags", ...tags.map(([kind, text]) => make("span", `tag ${kind}`, text))),
    nameOf(picture),
    make("div", "facts", facts.filter(Boolean).join(" · ")),
  );
  return make("figure", className, frameOf(picture), caption);
}

function copyCardOf(copy, kept) {
  const tags = [["distance", `distance ${copy.distance}`]];
  DIFFERENCES.forEach((word, bit) => {
    if (copy.differences & (1 << bit)) tags.push(["difference", word]);
  });
  if (!isAgainst && kept.width && copy.width * copy.height > kept.width * kept.height) {
    tags.push(["warning", "larger"]);
  }
  return cardOf(copy, "copy", tags);
}

// Unlike `disabled`, this lets a button keep the focus.
function setEnabled(button, enabled) {
  button.setAttribute("aria-disabled", String(!enabled));
}

function stripButton(text, label, onClick) {
  const button = make("button", "", text);
  button.type = "button";
  button.setAttribute("aria-label", label);
  button.addEventListener("click", onClick);
  return button;
}

function groupOf({ group, copies }) {
  const { kept, total, freed } = group;
  const notes = [
    freed && formatBytes(freed),
    copies.length < group.copies.length && `${numbers.format(copies.length)} by this name`,
    group.copies.length < total && `the ${numbers.format(group.copies.length)} least alike are listed`,
  ];
  const heading = make(
    "div",
    "heading",
    make("h2", "", count(total, "copy", "copies")),
    make("span", "", notes.filter(Boolean).join(" · ")),
  );
  const keptCard = cardOf(kept, "kept", [["keep", isAgainst ? "Reference" : "Kept"]]);
  const pictures = make("div", "pictures");
  const place = make("span");
  const back = stripButton("‹", "Previous copies", () => show(first - COPIES_A_STRIP));
  const on = stripButton("›", "Next copies", () => show(first + COPIES_A_STRIP));
  let first = 0;

  function show(from) {
    if (from < 0 || from >= copies.length) return;
    first = from;
    const strip = copies.slice(first, first + COPIES_A_STRIP);
    const end = first + strip.length;
    pictures.replaceChildren(keptCard, ...strip.map((copy) => copyCardOf(copy, kept)));
    place.textContent = `${numbers.format(first + 1)}–${numbers.format(end)}`;
    setEnabled(back, first > 0);
    setEnabled(on, end < copies.length);
  }

  show(0);
  if (copies.length > COPIES_A_STRIP) heading.append(make("nav", "", back, place, on));
  return make("section", "group", heading, pictures);
}

const VIEWS = {
  groups: {
    noun: "group",
    none: "No duplicates were found.",
    draw: (shown) => shown.map(groupOf),
  },
  featureless: {
    noun: "featureless picture",
    none: "No picture was featureless.",
    note: "They have too little detail to compare, so only identical files count as their copies.",
    draw: (shown) => [make("div", "panel pictures", ...shown.map((one) => cardOf(one, "", [])))],
  },
  errors: {
    noun: "error",
    none: "Every picture was read.",
    draw: (shown) => {
      const rows = shown.map((one) => make("div", "error", nameOf(one), make("p", "", one.message)));
      return [make("div", "panel", ...rows)];
    },
  },
};

const state = { view: "groups", page: 0, found: [] };

function search() {
  const wanted = fold(byId("filter").value.trim());
  const matches = (item) => !wanted || (item.folded ??= fold(visible(item.name))).includes(wanted);
  if (state.view !== "groups") return items[state.view].filter(matches);
  return items.groups
    .map((group) => ({
      group,
      copies: matches(group.kept) ? group.copies : group.copies.filter(matches),
    }))
    .filter(({ copies }) => copies.length > 0);
}

function describe() {
  const { noun, none, note } = VIEWS[state.view];
  const total = findings[state.view].count;
  const listed = items[state.view].length;
  const found = state.found.length;
  if (total === 0) return none;
  return [
    found < listed ? `${numbers.format(found)} of ${count(listed, noun)}.` : `${count(listed, noun)}.`,
    listed < total && `${numbers.format(total - listed)} more are only in the command's output.`,
    note,
  ]
    .filter(Boolean)
    .join(" ");
}

function showPage(page) {
  const size = ITEMS_A_PAGE[state.view];
  const pages = Math.max(1, Math.ceil(state.found.length / size));
  state.page = Math.min(Math.max(page, 0), pages - 1);
  const shown = state.found.slice(state.page * size, (state.page + 1) * size);
  byId("results").replaceChildren(...(shown.length ? VIEWS[state.view].draw(shown) : []));
  byId("pages").hidden = pages === 1;
  byId("page").value = state.page + 1;
  byId("page").max = pages;
  byId("page-count").textContent = `of ${numbers.format(pages)}`;
  setEnabled(byId("previous"), state.page > 0);
  setEnabled(byId("next"), state.page < pages - 1);
  byId("onward").hidden = state.page === pages - 1;
  window.scrollTo(0, Math.min(window.scrollY, document.querySelector("header").offsetHeight));
}

function turn(step) {
  if (byId(step < 0 ? "previous" : "next").getAttribute("aria-disabled") === "false") {
    showPage(state.page + step);
  }
}

function refresh() {
  for (const button of byId("views").children) {
    button.setAttribute("aria-pressed", String(button.value === state.view));
  }
  byId("sort").hidden = state.view !== "groups";
  state.found = search();
  byId("status").textContent = describe();
  showPage(0);
}

function sort() {
  items.groups.sort(ORDERS[byId("sort").value]);
  refresh();
}

function summarise() {
  const list = ({ count: total, listed }) =>
    listed.map(visible).join(", ") +
    (total > listed.length ? ` and ${numbers.format(total - listed.length)} more` : "");
  const against = isAgainst ? `, against ${list(findings.against)}` : "";
  byId("run").textContent =
    `${list(findings.paths)}${against} · ${findings.algorithm}, ` +
    `up to a distance of ${findings.threshold}`;
  const figures = [
    ["pictures", numbers.format(findings.pictures)],
    ["duplicates", numbers.format(findings.copies)],
    ["freed by dropping them", formatBytes(findings.freedBytes)],
  ];
  if (findings.archivedBytes) figures.push(["more in archives", formatBytes(findings.archivedBytes)]);
  for (const [label, figure] of figures) {
    byId("summary").append(make("div", "", make("dt", "", label), make("dd", "", figure)));
  }
}

function onKey(event) {
  const modified = event.altKey || event.ctrlKey || event.metaKey;
  if (modified || event.target.matches("input, select")) return;
  if (event.key === "/") {
    event.preventDefault();
    byId("filter").focus();
  } else if (!event.shiftKey && (event.key === "ArrowLeft" || event.key === "ArrowRight")) {
    turn(event.key === "ArrowLeft" ? -1 : 1);
  }
}

for (const button of byId("views").children) {
  button.append(` ${numbers.format(findings[button.value].count)}`);
  button.addEventListener("click", () => {
    state.view = button.value;
    refresh();
  });
}
byId("filter").addEventListener("input", refresh);
byId("sort").addEventListener("change", sort);
byId("page").addEventListener("change", (event) => showPage(Math.trunc(event.target.value) - 1));
byId("previous").addEventListener("click", () => turn(-1));
byId("next").addEventListener("click", () => turn(1));
byId("onward").addEventListener("click", () => {
  turn(1);
  byId("next").focus({ preventScroll: true });
});
document.addEventListener("keydown", onKey);

summarise();
sort();
byId("controls").hidden = false;
