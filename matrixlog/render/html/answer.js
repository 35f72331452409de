// What each side knows of the chosen cell, as marks and in words.

const MOST_NAMED = 6; // Up to this many scattered cells are named one by one.

const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const cellName = (array, cell) => array.name + (array.shape.length ? `[${indexOf(array.shape, cell).join(", ")}]` : "");

/** "src[2..4, 3..5] (9 cells)" or "a[1], a[7]" for the cells with a mark, or null if there are none. */
function extentText(array, marks, mark) {
  const low = array.shape.map(() => Infinity), high = array.shape.map(() => 0), first = [];
  let count = 0;
  for (let cell = 0; cell < marks.length; cell++) {
    if (marks[cell] !== mark) continue;
    if (count++ < MOST_NAMED) first.push(cell);
    for (let axis = low.length - 1, rest = cell; axis >= 0; axis--) {
      const index = rest % array.shape[axis];
      low[axis] = Math.min(low[axis], index);
      high[axis] = Math.max(high[axis], index);
      rest = (rest - index) / array.shape[axis];
    }
  }
  const box = `${array.name}[${low.map((from, axis) => (from < high[axis] ? `${from}..${high[axis]}` : from)).join(", ")}]`;
  const isFull = count > 1 && count === low.reduce((cells, from, axis) => cells * (high[axis] - from + 1), 1);
  if (isFull) return `${box} (${counted(count, "cell")})`;
  if (count > MOST_NAMED) return `${counted(count, "cell")} within ${box}`;
  return first.map((cell) => cellName(array, cell)).join(", ") || null;
}

/** What one side knows of a cell: marks for each array, lines, and a sentence. */
function examine({ run, views }, chosen, listings) {
  const view = views.find(({ array }) => array.name === chosen.name);
  const marks = new Map(views.map(({ array }) => [array.name, new Uint8Array(array.size)]));
  if (!view || chosen.cell >= view.array.size) return { marks, lit: [], fed: [] };
  const { array } = view;
  if (!view.run) return { marks, view, text: cellName(array, chosen.cell), lit: [], fed: [] };

  const addresses = run.addressesOf(array, chosen.cell);
  const held = addresses.map((address) => run.held[address]);
  const write = Math.max(0, ...held.map((node) => run.writeBehind(node)));
  const isArgument = array.role === "argument";
  const behind = run.behind(write || !isArgument ? held : []);
  const reached = run.ahead(isArgument ? addresses.map((address) => run.entry[address]) : held);
  for (const address of addresses) reached[address] = behind.steps[address] = 0;
  for (const { array: other } of views.filter((each) => each.run)) {
    const ahead = cellsIn(other, reached), table = marks.get(other.name);
    const needed = other.role === "returned" ? [] : cellsIn(other, other.role === "local" ? behind.steps : behind.entries);
    for (let cell = 0; cell < table.length; cell++) table[cell] = needed[cell] ? NEEDED : ahead[cell] * REACHED;
  }

  const site = run.placeOfWrite(write), values = held.map((node) => run.valueText(node, false));
  let text = cellName(array, chosen.cell) + (values.every(Boolean) ? ` = ${values.join(", ")}` : "");
  if (!write) text += ", not written";
  else if (listings[site.file] && site.line) text += `, written at ${listings[site.file].name}:${site.line}`;
  return { marks, view, text, write, lit: write ? [site] : [], fed: behind.sites };
}

/**
 * Compares the inputs that the two sides have behind a cell. The log shows what could reach it, so
 * a difference is marked only if the check confirmed one. Otherwise it gets a remark.
 */
function compareInputs(cpu, gpu, { views }, cell) {
  const isConfirmed = gpu.view.states?.[cell] >= CONFIRMED;
  for (const { array } of views) {
    const theirs = cpu.marks.get(array.name), ours = gpu.marks.get(array.name);
    if (array.role !== "argument" || theirs?.length !== ours.length) continue;
    for (let at = 0; at < ours.length; at++) {
      if ((theirs[at] === NEEDED) === (ours[at] === NEEDED)) continue;
      if (isConfirmed) ours[at] = ours[at] === NEEDED ? EXTRA : MISSING;
      else gpu.remark = "The two sides list different inputs, but no changed input showed that it matters.";
    }
  }
}

/** The lines of the status for one side. `label` goes before them. */
function describe({ views }, { marks, view, text, remark }, cell, label) {
  const clauses = [[NEEDED, "needs"], [MISSING, "misses"], [EXTRA, "also reads"], [REACHED, "reaches"]];
  const lines = clauses.flatMap(([mark, verb]) => {
    const extents = views.map(({ array }) => extentText(array, marks.get(array.name), mark));
    return extents.some(Boolean) ? [`${verb} ${extents.filter(Boolean).join(", ")}`] : [];
  });
  const state = view.stateOf(cell);
  return [label + text + (state ? `, ${state.meaning}` : ""), ...lines, ...(remark ? [remark] : [])].join("\n  ");
}
