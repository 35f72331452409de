// Builds the page, and answers the choice of a cell on every side.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const listings = data.files.map((file) => new Listing(file));
const isPaired = data.sides.length > 1;
const LEAST_SIDE = 280; // Pixels. With less room for each, the sides stand above each other.
const sides = [];
const frames = new Map();
let chosen = null; // { name, cell }
let isHeld = false;

const isRewound = ({ run }) => Boolean(run) && run.moment < run.writes.length;

function labelOf(side) {
  if (!isPaired) return "";
  const moment = isRewound(side) ? ` after ${counted(side.run.moment, "write")}` : " at the end";
  return `${side.label}${sides.some(isRewound) ? moment : ""}: `;
}

/** Redraws everything for the chosen cell. `cited` are an item's lines, which then lead. */
function update(cited = []) {
  const answers = chosen ? sides.map((side) => examine(side, chosen, listings)) : [];
  // The findings are about the finished runs, and the two sides write in different orders.
  const isFinished = !sides.some(isRewound);
  if (isFinished && answers[1]?.text && answers[0].write) compareInputs(answers[0], answers[1], sides[1], chosen.cell);
  sides.forEach((side, number) => {
    for (const view of side.views) {
      const { name, size } = view.array;
      view.show(answers[number]?.marks.get(name) ?? new Uint8Array(size), chosen?.name === name ? chosen.cell : -1, isFinished);
    }
  });
  for (const frame of frames.values()) frame.follow();
  const lines = answers.flatMap((answer, at) => (answer.text ? [describe(sides[at], answer, chosen.cell, labelOf(sides[at]))] : []));
  if (isPaired && !isFinished) lines.push("The sides are compared only when both are at the end.");
  byId("status").textContent = lines.join("\n") || "Point at a cell.";
  byId("status").classList.toggle("held", isHeld);
  listings.forEach((listing, file) => {
    const inFile = (key) => answers.flatMap((answer) => answer[key]).filter((site) => site.file === file).map((site) => site.line);
    const own = cited.filter((place) => place[0] === file).map((place) => place[1]);
    listing.light(own.length ? own : inFile("lit"), inFile("fed"));
  });
}

function choose(name, cell, how) {
  const isSame = chosen?.name === name && chosen.cell === cell;
  if (how === "point" && (isHeld || isSame)) return;
  if (how === "click" || how === "enter") isHeld = !(isHeld && isSame);
  chosen = { name, cell };
  update();
}

const arrayNamed = (name) => sides.flatMap(({ views }) => views).find(({ array }) => array.name === name)?.array;

/** The choice for a [name, index] pair; null if no such cell is drawn. */
function choiceOf(pair) {
  const [name, index] = pair ?? [];
  const array = arrayNamed(name);
  if (array?.shape.length !== index?.length || !array) return null;
  if (index.some((at, axis) => at < 0 || at >= array.shape[axis])) return null;
  return { name, cell: index.reduce((cell, at, axis) => cell * array.shape[axis] + at, 0) };
}

/** Holds the cell `out[2, 3]`, or `2, 3` of the chosen array. Returns what is wrong, or "". */
function goToTyped(text) {
  const [, head, numbers] = text.match(/^(.*?)[[(]?((?:-?\d+[\s,]*)+)[\])]?$/) ?? [];
  const fallback = chosen?.name ?? sides.flatMap(({ views }) => views)[0]?.array.name;
  const isWhole = arrayNamed(text)?.size === 1;
  const name = isWhole ? text : (head ?? text).trim() || fallback;
  const array = arrayNamed(name);
  if (!array) return `There is no array named ${name}.`;
  const typed = isWhole ? array.shape.map(() => 0) : (numbers?.match(/-?\d+/g) ?? []).map(Number);
  const choice = choiceOf([name, typed.map((at, axis) => (at < 0 ? at + array.shape[axis] : at))]);
  if (!choice) return `${name} has shape [${array.shape.join(", ")}].`;
  [chosen, isHeld] = [choice, true];
  update();
  return "";
}

function replayControl(run, label) {
  const total = run.writes.length;
  const slider = Object.assign(element("input"), { type: "range", max: total, value: total });
  slider.ariaLabel = `writes ${label} so far`;
  const position = element("output", "", counted(total, "write"));
  const button = element("button", "", "Replay");
  const goTo = (count) => {
    slider.value = count;
    position.value = `${count.toLocaleString("en")} of ${total.toLocaleString("en")}`;
    run.goTo(count);
    if (!isHeld) chosen = count ? run.locate(run.address[run.writes[count - 1]]) : null;
    update();
  };
  let timer = 0;
  const stop = () => {
    clearInterval(timer);
    [timer, button.textContent] = [0, "Replay"];
  };
  slider.oninput = () => {
    stop();
    goTo(slider.valueAsNumber);
  };
  button.onclick = () => {
    if (timer) return stop();
    if (slider.valueAsNumber === total) goTo(0);
    button.textContent = "Pause";
    // About ten seconds in all, and slow enough to follow when there are few writes.
    timer = setInterval(() => {
      goTo(Math.min(total, slider.valueAsNumber + Math.ceil(total / 200)));
      if (slider.valueAsNumber === total) stop();
    }, clamp(10000 / total, 50, 400));
  };
  slider.disabled = button.disabled = !total;
  return element("div", "replay", button, slider, position);
}

function frameOf(array) {
  const key = JSON.stringify([array.name, array.shape]);
  if (!frames.has(key)) frames.set(key, new Frame(array));
  return frames.get(key);
}

async function addSide({ label, run: runData, grids, states }) {
  const run = runData && (await Run.load(runData));
  const tables = new Map(await Promise.all(states.map(async ([name, table]) => [name, await unpack(table, Uint8Array)])));
  const viewOf = (own) => (array) => {
    const table = tables.get(array.name)?.length === array.size ? tables.get(array.name) : null;
    return new View(own, array, frameOf(array), table, (cell, how) => choose(array.name, cell, how));
  };
  const hasCells = ({ size }) => size;
  const views = [...(run?.arrays ?? []).filter(hasCells).map(viewOf(run)), ...grids.filter(hasCells).map(viewOf(null))];
  const replay = run ? replayControl(run, label) : element("div", "replay");
  if (isPaired) replay.prepend(element("h2", "", label));
  const figures = (isTraced) => views.filter((view) => Boolean(view.run) === isTraced).map((view) => view.figure);
  const section = element("section", "side", replay, element("div", "arrays", ...figures(true)));
  // Grids belong to no trace. They stand above both sides, which then stay level with each other.
  byId("grids").append(...figures(false));
  byId("sides").append(section);
  sides.push({ label, run, views });
}

let laidOutFor = 0;

function layOut() {
  const whole = byId("sides").clientWidth;
  if (whole === laidOutFor) return;
  laidOutFor = whole;
  const isStacked = isPaired && whole < 2 * LEAST_SIDE;
  byId("sides").classList.toggle("stacked", isStacked);
  const inTwo = isPaired ? !isStacked : whole > 600 && frames.size > 1;
  const room = Math.max(120, (inTwo ? whole / 2 : whole) - 24);
  for (const frame of frames.values()) {
    // On a page of one side, an array takes a whole row if only then its values can be read.
    frame.fit(isPaired ? room : whole - 24, isPaired);
    if (!frame.showsValues) frame.fit(room, isPaired);
    for (const view of frame.views) view.layOut();
  }
}

function addItem(item) {
  const badge = () => element("span", `badge ${item.tone}`, item.badge);
  const summary = element("summary", "", badge(), item.title);
  const details = element("details", "item", summary, element("pre", "", item.text));
  details.name = "item";
  /** `otherwise` is the choice for an item that has no cell. */
  const follow = (holds, otherwise) => {
    isHeld = holds && Boolean(choiceOf(item.cell));
    chosen = choiceOf(item.cell) ?? otherwise;
    update([...item.lines, ...item.related]);
  };
  summary.onclick = () => {
    follow(true, null);
    const shown = sides.flatMap(({ views }) => views).findLast(({ array }) => array.name === chosen?.name);
    if (matchMedia("(min-width: 900px)").matches) shown?.figure.scrollIntoView({ block: "nearest" });
  };
  for (const [file, line] of item.lines) listings[file].addBadge(line, badge());
  byId("items").append(details);
  return { ...item, details, follow };
}

/** Explains the marks that can appear on this page, and no others. */
function addLegend() {
  const views = sides.flatMap((side) => side.views), present = new Set();
  for (const { states } of views) for (const state of states ?? []) if (state) present.add(state);
  const states = [...new Set([...present].map((state) => state % CONFIRMED))].sort().map((state) => STATES[state]);
  const isConfirmed = isPaired && [...present].some((state) => state >= CONFIRMED);
  const written = { sign: "\u00b7", colour: "written", meaning: "written" };
  const traced = views.some((view) => view.run) ? [written, ...MARKS.slice(1, isConfirmed ? undefined : MISSING)] : [];
  for (const { sign, colour, meaning } of [...traced, ...states]) {
    const sample = element("b", "", sign);
    sample.style.background = `var(--${colour})`;
    if (colour === "written") sample.style.color = "var(--ink)";
    byId("legend").append(element("li", "", sample, meaning));
  }
}

document.body.classList.toggle("paired", isPaired);
if (data.tone) document.querySelector("h1").className = data.tone;
byId("summary").textContent = data.summary;
byId("notes").append(...data.notes.map((note) => element("li", "", note)));
byId("files").append(...listings.filter((listing) => listing.name).map((listing) => listing.section));
for (const side of data.sides) await addSide(side);
document.querySelector("main").classList.toggle("empty", !frames.size);
layOut();
addLegend();
const items = data.items.map(addItem);
chosen = choiceOf(data.start);
update();
const trouble = items.find((item) => item.tone !== "good");
if (trouble) {
  trouble.details.open = true;
  // Beside an open finding, any other cell would be taken for the finding's.
  trouble.follow(false, data.tone ? null : chosen);
}
byId("cell").placeholder = chosen ? cellName(arrayNamed(chosen.name), chosen.cell) : "name[2, 3]";
byId("cell").onkeydown = ({ key, target }) => {
  if (key === "Enter" && target.value.trim()) byId("cell-error").value = goToTyped(target.value.trim());
};
byId("cell").oninput = () => (byId("cell-error").value = "");
addEventListener("keydown", (event) => {
  if (event.key !== "Escape") return;
  isHeld = false;
  update();
});
addEventListener("resize", () => {
  layOut();
  for (const frame of frames.values()) frame.follow();
});
matchMedia("(prefers-color-scheme: dark)").onchange = () => update();
document.body.dataset.ready = "true";
