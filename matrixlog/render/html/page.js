// Builds the page, and answers the choice of a cell on every side.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const listings = data.files.map((file) => new Listing(file));
const sides = [];
let chosen = null; // { name, cell }
let isHeld = false;

const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const cellName = (array, cell) => array.name + (array.shape.length ? `[${indexOf(array.shape, cell).join(", ")}]` : "");

/** "src[2..4, 3..5] (9 cells)" for the cells with a mark, or null if there are none. */
function extentText(array, marks, mark) {
  const low = array.shape.map(() => Infinity), high = array.shape.map(() => 0);
  let count = 0;
  for (let cell = 0; cell < marks.length; cell++) {
    if (marks[cell] !== mark) continue;
    count++;
    for (let axis = low.length - 1, rest = cell; axis >= 0; axis--) {
      const index = rest % array.shape[axis];
      low[axis] = Math.min(low[axis], index);
      high[axis] = Math.max(high[axis], index);
      rest = (rest - index) / array.shape[axis];
    }
  }
  if (count < 2) return count ? cellName(array, marks.indexOf(mark)) : null;
  const box = `${array.name}[${low.map((from, axis) => (from < high[axis] ? `${from}..${high[axis]}` : from)).join(", ")}]`;
  const isFull = count === low.reduce((cells, from, axis) => cells * (high[axis] - from + 1), 1);
  return isFull ? `${box} (${counted(count, "cell")})` : `${counted(count, "cell")} within ${box}`;
}

/** What one side knows of the chosen cell: marks for each array, lines, and a sentence. */
function examine({ run, views }) {
  const array = run.arrays.find(({ name }) => name === chosen.name);
  const marks = new Map(views.map((view) => [view.array.name, new Uint8Array(view.array.size)]));
  if (!array || chosen.cell >= array.size) return { marks, lit: [], fed: [] };

  const addresses = run.addressesOf(array, chosen.cell);
  const held = addresses.map((address) => run.held[address]);
  const write = Math.max(0, ...held.map((node) => run.writeBehind(node)));
  const isArgument = array.role === "argument";
  const behind = run.behind(write || !isArgument ? held : []);
  const reached = run.ahead(isArgument ? addresses.map((address) => run.entry[address]) : held);
  for (const address of addresses) reached[address] = behind.steps[address] = 0;
  for (const { array: other } of views) {
    const ahead = cellsIn(other, reached), table = marks.get(other.name);
    const needed = other.role === "returned" ? [] : cellsIn(other, other.role === "local" ? behind.steps : behind.entries);
    for (let cell = 0; cell < table.length; cell++) table[cell] = needed[cell] ? NEEDED : ahead[cell] * REACHED;
  }

  const site = run.placeOfWrite(write), values = held.map((node) => run.valueText(node, 7));
  let text = cellName(array, chosen.cell) + (values.every(Boolean) ? ` = ${values.join(", ")}` : "");
  if (!write) text += ", not written";
  else if (listings[site.file] && site.line) text += `, written at ${listings[site.file].name}:${site.line}`;
  return { marks, text, write, lit: write ? [site] : [], fed: behind.sites };
}

function markDifferences(expected, actual, { views }) {
  for (const { array } of views) {
    const theirs = expected.get(array.name), ours = actual.get(array.name);
    if (array.role !== "argument" || theirs?.length !== ours.length) continue;
    for (let cell = 0; cell < ours.length; cell++) {
      if ((theirs[cell] === NEEDED) !== (ours[cell] === NEEDED)) ours[cell] = ours[cell] === NEEDED ? EXTRA : MISSING;
    }
  }
}

function describe(side, { marks, text }) {
  const clauses = [[NEEDED, "needs"], [MISSING, "misses"], [EXTRA, "also reads"], [REACHED, "reaches"]];
  const lines = clauses.flatMap(([mark, verb]) => {
    const extents = side.views.map(({ array }) => extentText(array, marks.get(array.name), mark));
    return extents.some(Boolean) ? [`${verb} ${extents.filter(Boolean).join(", ")}`] : [];
  });
  const isWrong = side.views.some((view) => view.array.name === chosen.name && view.wrong?.[chosen.cell]);
  const head = (sides.length > 1 ? `${side.label}: ` : "") + text + (isWrong ? ", wrong" : "");
  return lines.length ? `${head}\n  ${lines.join("\n  ")}` : head;
}

/** Redraws everything for the chosen cell. `cited` are an item's lines, which then lead. */
function update(cited = []) {
  const answers = chosen ? sides.map(examine) : [];
  if (answers[1]?.text && answers[0].write) markDifferences(answers[0].marks, answers[1].marks, sides[1]);
  sides.forEach((side, number) => {
    for (const view of side.views) {
      const { name, size } = view.array;
      view.show(answers[number]?.marks.get(name) ?? new Uint8Array(size), chosen?.name === name ? chosen.cell : -1);
    }
  });
  const described = answers.flatMap((answer, number) => (answer.text ? [describe(sides[number], answer)] : []));
  byId("status").textContent = described.join("\n") || "Point at a cell.";
  byId("status").classList.toggle("held", isHeld);
  listings.forEach((listing, file) => {
    const inFile = (key) => answers.flatMap((answer) => answer[key]).filter((site) => site.file === file).map((site) => site.line);
    const lines = cited.filter((place) => place[0] === file).map((place) => place[1]);
    listing.light(lines.length ? lines : inFile("lit"), inFile("fed"));
  });
}

function choose(name, cell, how) {
  const isSame = chosen?.name === name && chosen.cell === cell;
  if (how === "point" && (isHeld || isSame)) return;
  isHeld = how === "click" && !(isHeld && isSame);
  chosen = { name, cell };
  update();
}

/** The choice for a [name, index] pair; null if no such cell is drawn. */
function choiceOf(pair) {
  const [name, index] = pair ?? [];
  const array = sides.flatMap(({ run }) => run.arrays).find((each) => each.name === name);
  if (array?.shape.length !== index?.length || !array) return null;
  if (index.some((at, axis) => at < 0 || at >= array.shape[axis])) return null;
  return { name, cell: index.reduce((cell, at, axis) => cell * array.shape[axis] + at, 0) };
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
    chosen = count ? run.locate(run.address[run.writes[count - 1]]) : null;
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

async function addSide({ label, run: runData, wrong }) {
  const run = await Run.load(runData);
  const masks = new Map(await Promise.all(wrong.map(async ([name, mask]) => [name, await unpack(mask, Uint8Array)])));
  const whole = byId("sides").clientWidth;
  const room = Math.max(160, (data.sides.length > 1 || whole > 600 ? whole / 2 : whole) - 24);
  const views = run.arrays.filter(({ size }) => size).map(
    (array) => new View(run, array, room, data.sides.length > 1, masks.get(array.name), (cell, how) => choose(array.name, cell, how)),
  );
  const replay = replayControl(run, label);
  if (data.sides.length > 1) replay.prepend(element("h2", "", label));
  const section = element("section", "side", replay, element("div", "arrays", ...views.map((view) => view.figure)));
  byId("sides").append(section);
  sides.push({ label, run, views });
}

function addItem(item) {
  const badge = () => element("span", `badge ${item.tone}`, item.badge);
  const summary = element("summary", "", badge(), item.title);
  const details = element("details", "item", summary, element("pre", "", item.text));
  details.name = "item";
  const follow = () => {
    isHeld = Boolean(choiceOf(item.cell));
    chosen = choiceOf(item.cell) ?? chosen;
    update([...item.lines, ...item.related]);
  };
  summary.onclick = follow;
  for (const [file, line] of item.lines) listings[file].addBadge(line, badge());
  byId("items").append(details);
  return { ...item, details, follow };
}

function addLegend() {
  const meanings = MARKS.slice(1, sides.length > 1 ? undefined : MISSING);
  for (const { sign, colour, meaning } of [...meanings, { sign: "\u00b7", colour: "written", meaning: "written" }]) {
    const sample = element("b", "", sign);
    sample.style.background = `var(--${colour})`;
    if (colour === "written") sample.style.color = "var(--ink)";
    byId("legend").append(element("li", "", sample, meaning));
  }
}

document.body.classList.toggle("paired", data.sides.length > 1);
byId("summary").textContent = data.summary;
byId("notes").append(...data.notes.map((note) => element("li", "", note)));
byId("files").append(...listings.filter((listing) => listing.name).map((listing) => listing.section));
for (const side of data.sides) await addSide(side);
addLegend();
const items = data.items.map(addItem);
chosen = choiceOf(data.start);
update();
const trouble = items.find((item) => item.tone !== "good");
if (trouble) {
  trouble.details.open = true;
  trouble.follow();
  isHeld = false;
  byId("status").classList.remove("held");
}
addEventListener("keydown", (event) => {
  if (event.key !== "Escape") return;
  isHeld = false;
  update();
});
matchMedia("(prefers-color-scheme: dark)").onchange = () => update();
document.body.dataset.ready = "true";
