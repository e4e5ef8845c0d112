// The review in audit.html. It edits the draft that the page holds, and saves it as TOML.
// The user's names and texts reach the page only through textContent and value.
"use strict";

const COLOURS = ["#1f6feb", "#bc4c00", "#1a7f37", "#8250df", "#bf3989", "#0a7b83", "#7d4e00", "#57606a", "#cf222e"];
const byId = (id) => document.getElementById(id);
const draft = JSON.parse(byId("draft").textContent);
const cards = [...document.querySelectorAll(".finding")];
const tiles = [...document.querySelectorAll("#examples li")];
const shortcuts = draft.shortcuts.map(fromTable);
let target = null;
let isSaved = true;

// A shortcut keeps its values in a list, and the number of each example's value by its name.
function fromTable({ examples = {}, ...table }) {
  const values = [...(table.words ?? Object.keys(examples))];
  const sorted = new Map();
  for (const [value, names] of Object.entries(examples)) {
    for (const name of names) sorted.set(name, values.indexOf(value));
  }
  return { table, values, sorted };
}

function addShortcut() {
  shortcuts.push({ table: { name: "", decision: "undecided" }, values: ["", ""], sorted: new Map(), isNew: true });
  return shortcuts.at(-1);
}

const takesExamples = ({ table }) => !(table.column || table.property || table.terms);
const isDecided = ({ table }) => table.decision !== "undecided";
const namesOf = ({ sorted }, value) => [...sorted.keys()].filter((name) => sorted.get(name) === value);
const valueName = (number) => target.values[number].trim() || "unnamed";
const plural = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function say(message, isError = false) {
  byId("state").textContent = message;
  byId("state").className = isError ? "bad" : "";
}

function changed() {
  isSaved = false;
  draw();
}

// Drawing

function draw() {
  cards.forEach((card, place) => {
    const { table } = shortcuts[draft.numbered[place]];
    card.dataset.decision = table.decision;
    card.querySelector(".name").textContent = table.name;
    for (const button of card.querySelectorAll("button[data-decision]")) {
      button.setAttribute("aria-pressed", button.dataset.decision === table.decision);
    }
  });
  const count = (decision) => shortcuts.filter(({ table }) => table.decision === decision).length;
  const sorted = draft.to_sort.filter((name) => target?.sorted.has(name)).length;
  const sorting = sorted ? ` You have sorted ${sorted} of ${tiles.length} examples.` : "";
  say(`The review repairs ${plural(count("repair"), "shortcut")} and ignores ${count("ignore")}.${sorting}`);
  if (target) drawSorter();
}

function drawSorter() {
  const options = shortcuts.flatMap((shortcut, place) =>
    takesExamples(shortcut) ? [new Option(shortcut.table.name || "A new shortcut", place, false, shortcut === target)] : []);
  const hasUnnamed = shortcuts.some(({ table }) => !table.name);
  byId("target").replaceChildren(...options, ...(hasUnnamed ? [] : [new Option("A new shortcut", "new")]));
  if (byId("target-name").value !== target.table.name) byId("target-name").value = target.table.name;
  tiles.forEach((tile, place) => {
    const own = target.sorted.get(draft.to_sort[place]);
    tile.style.setProperty("--value", own === undefined ? "" : COLOURS[own % COLOURS.length]);
    tile.querySelectorAll("button").forEach((button, value) => {
      button.title = button.textContent = `${value + 1}: ${valueName(value)}`;
      button.setAttribute("aria-pressed", own === value);
    });
  });
}

// The fields and the buttons are made anew only when the number of values or the shortcut changes,
// so that typing never loses the focus.
function buildSorter() {
  const fields = target.values.map((value, number) => {
    const input = element("input", { type: "text", value, maxLength: 200, readOnly: Boolean(target.table.words) });
    input.placeholder = ["such as: with a sticker", "such as: without one"][number] ?? "";
    input.style.setProperty("--value", COLOURS[number % COLOURS.length]);
    input.oninput = () => {
      target.values[number] = input.value;
      changed();
    };
    return element("label", {}, `Value ${number + 1}`, input);
  });
  const more = element("button", { type: "button", id: "add-value" }, "Add a value");
  more.hidden = Boolean(target.table.words) || target.values.length >= COLOURS.length;
  more.onclick = () => {
    target.values.push("");
    buildSorter();
    [...byId("values").querySelectorAll("input")].at(-1).focus();
  };
  byId("values").replaceChildren(...fields, more);
  tiles.forEach((tile, place) => {
    const buttons = target.values.map((_, value) => element("button", {
      type: "button",
      tabIndex: -1,
      onclick: () => {
        sort(place, target.sorted.get(draft.to_sort[place]) === value ? null : value);
        focusOn(place);
      },
    }));
    tile.querySelector(".buttons").replaceChildren(...buttons);
  });
  draw();
}

// Acting

function sort(place, value) {
  if (value === null) target.sorted.delete(draft.to_sort[place]);
  else target.sorted.set(draft.to_sort[place], value);
  if (target.isNew) target.table.decision = target.sorted.size ? "repair" : "undecided";
  else if (!isDecided(target)) target.table.decision = "repair";
  changed();
}

function focusOn(place) {
  if (!tiles[place]) return;
  tiles.forEach((tile, other) => { tile.tabIndex = other === place ? 0 : -1; });
  tiles[place].focus();
}

function onKey(event, place) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const across = tiles.filter((tile) => tile.offsetTop === tiles[0].offsetTop).length;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -across, ArrowDown: across }[event.key];
  if (step) {
    focusOn(place + step);
  } else if (["0", "Backspace", "Delete"].includes(event.key)) {
    sort(place, null);
  } else if (/^[1-9]$/.test(event.key) && Number(event.key) <= target.values.length) {
    sort(place, Number(event.key) - 1);
    focusOn(place + 1);
  } else {
    return;
  }
  event.preventDefault();
}

// Saving

// Return a sentence on the first thing that debias would refuse in the file, if there is one.
function fault(decided) {
  const repeats = (names) => new Set(names.map((name) => name.trim().toLowerCase())).size < names.length;
  if (!decided.length) return "There is nothing to save yet. Decide on a finding, or sort some examples.";
  if (decided.some(({ table }) => !table.name.trim())) return "Give each shortcut a name before you save.";
  if (repeats(decided.map(({ table }) => table.name))) return "Two shortcuts have the same name. Rename one of them.";
  for (const shortcut of decided.filter((each) => takesExamples(each) && !each.table.words)) {
    const used = shortcut.values.filter((_, value) => namesOf(shortcut, value).length);
    const name = `"${shortcut.table.name}"`;
    if (used.length < 2) return `Sort examples into at least two values of ${name}.`;
    if (used.some((value) => !value.trim()) || repeats(used)) return `Give each value of ${name} a name of its own.`;
  }
  return null;
}

// JSON's strings are TOML's too, except for the delete character and half of a surrogate pair.
const quoted = (text) => JSON.stringify(text.trim().replace(/\p{Surrogate}/gu, "\ufffd")).replaceAll("\x7f", "\\u007f");

function asToml(decided) {
  const entries = decided.map((shortcut) => {
    const lines = Object.entries(shortcut.table).map(([key, value]) =>
      `${key} = ${Array.isArray(value) ? `[${value.map(quoted).join(", ")}]` : quoted(value)}`);
    shortcut.values.forEach((value, number) => {
      const names = namesOf(shortcut, number).map((name) => `    ${quoted(name)},\n`);
      if (names.length) lines.push(`examples.${quoted(value)} = [\n${names.join("")}]`);
    });
    return `[[shortcut]]\n${lines.join("\n")}\n`;
  });
  const digests = Object.entries(draft.digests)
    .filter(([name]) => decided.some(({ sorted }) => sorted.has(name)))
    .map(([name, digest]) => `${quoted(name)} = ${quoted(digest)}\n`);
  return draft.header + [...entries, ...(digests.length ? [`[digests]\n${digests.join("")}`] : [])].join("\n");
}

function save() {
  const decided = shortcuts.filter(isDecided);
  const reason = fault(decided);
  if (reason) return say(reason, true);
  const href = URL.createObjectURL(new Blob([asToml(decided)], { type: "application/toml" }));
  element("a", { href, download: "review.toml" }).click();
  isSaved = true;
  return say("The review was saved among your downloads, as review.toml.");
}

cards.forEach((card, place) => {
  const { table } = shortcuts[draft.numbered[place]];
  const field = card.querySelector(".renaming");
  const input = field.querySelector("input");
  for (const button of card.querySelectorAll("button[data-decision]")) {
    button.onclick = () => {
      table.decision = table.decision === button.dataset.decision ? "undecided" : button.dataset.decision;
      changed();
    };
  }
  card.querySelector(".rename").onclick = () => {
    field.hidden = !field.hidden;
    input.value = table.name;
    input.focus();
    input.select();
  };
  input.oninput = () => {
    table.name = input.value;
    changed();
  };
  input.onkeydown = (event) => {
    if (event.key === "Enter") field.hidden = true;
  };
});
byId("save").onclick = save;
addEventListener("beforeunload", (event) => {
  if (!isSaved) event.preventDefault();
});
if (tiles.length) {
  tiles.forEach((tile, place) => { tile.onkeydown = (event) => onKey(event, place); });
  byId("target").onchange = ({ target: { value } }) => {
    target = value === "new" ? addShortcut() : shortcuts[value];
    buildSorter();
  };
  byId("target-name").oninput = ({ target: { value } }) => {
    target.table.name = value;
    changed();
  };
  target = shortcuts.find((each) => each.table.decision === "repair" && each.sorted.size) ?? addShortcut();
  buildSorter();
}
draw();
