// One side's drawing of an array: a window of readable cells and, if there is more, an overview.

// Each mark has a sign as well as a colour. These follow the chosen cell.
const MARKS = [
  null,
  { sign: "*", colour: "needed", meaning: "needed by the chosen cell" },
  { sign: ">", colour: "reached", meaning: "reached by it" },
  { sign: "-", colour: "wrong", meaning: "needed on the CPU only" },
  { sign: "+", colour: "extra", meaning: "read on the GPU only" },
];
const NEEDED = 1, REACHED = 2, MISSING = 3, EXTRA = 4;
// These come from a check's findings, numbered as `State` in marks.py.
const STATES = [
  null,
  { sign: "~", colour: "faint", meaning: "see the warning" },
  { sign: "?", colour: "extra", meaning: "equal here, but differs with a changed input" },
  { sign: "!", colour: "wrong", meaning: "at fault" },
  { sign: "X", colour: "wrong", meaning: "wrong" },
  { sign: "O", colour: "wrong", meaning: "never written by the GPU" },
];
const CONFIRMED = 0x80;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children); // Strings become text, never markup.
  return made;
}

function palette() {
  const style = getComputedStyle(document.body), known = {};
  return (name) => (known[name] ??= style.getPropertyValue(`--${name}`));
}

function resize(canvas, width, height) {
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  canvas.style.width = `${width}px`;
  canvas.style.height = `${height}px`;
  canvas.getContext("2d").scale(devicePixelRatio, devicePixelRatio);
}

class View {
  /**
   * `run` is null for a grid that has marks and no values. `choose(cell, how)` is called with
   * "point", "click", "key" or "enter".
   */
  constructor(run, array, frame, states, choose) {
    Object.assign(this, { run, array, frame, states, choose, cursor: -1, showsStates: true });
    this.marks = new Uint8Array(array.size);
    frame.views.push(this);

    const caption = element("figcaption", "", element("b", "", array.name), " ");
    caption.append(element("span", "faint", `${array.dtype}[${array.shape}]`));
    this.figure = element("figure", "", caption);
    this.figure.dataset.name = array.name;
    if (frame.depth > 1) this.addLayerControl();
    this.addCells();
    this.addOverview();
  }

  /** The most characters that any cell's value has at any moment, or 0 if none can be shown. */
  longestValue() {
    return (this.longest ??= this.run && this.array.parts === 1 ? this.run.longestValue(this.array) : 0);
  }

  addLayerControl() {
    this.slider = Object.assign(element("input"), { type: "range", max: this.frame.depth - 1, value: 0 });
    this.slider.ariaLabel = `layer of ${this.array.name}`;
    this.slider.oninput = () => {
      this.frame.layer = this.slider.valueAsNumber;
      this.frame.draw();
    };
    this.layerName = element("output");
    this.layerNote = element("div", "layer-note");
    this.figure.append(element("label", "layers", "layer", this.slider, this.layerName), this.layerNote);
    this.figure.classList.add("layered");
  }

  addCells() {
    const { frame } = this;
    const canvas = (this.canvas = element("canvas", "cells"));
    canvas.tabIndex = 0;
    canvas.role = "application";
    canvas.ariaLabel = `cells of ${this.array.name}; the arrow keys choose one, and Enter holds it`;
    const under = (event, how) => {
      const x = Math.floor((event.offsetX - frame.margin) / frame.cellWidth);
      const y = Math.floor((event.offsetY - RULER) / frame.cellHeight);
      if (x < 0 || y < 0 || x >= frame.columns || y >= frame.rows) return;
      this.choose(frame.cellAt(frame.layer, frame.y0 + y, frame.x0 + x), how);
    };
    canvas.onpointermove = (event) => under(event, "point");
    canvas.onclick = (event) => under(event, "click");
    canvas.onkeydown = (event) => this.press(event);
    this.drawings = element("div", "drawings", canvas);
    this.figure.append(this.drawings);
  }

  addOverview() {
    const { frame } = this;
    this.overview = element("canvas", "overview");
    const under = (event, how) => {
      const x = Math.floor((event.offsetX / this.small[0]) * frame.width);
      const y = Math.floor((event.offsetY / this.small[1]) * frame.height);
      this.choose(frame.cellAt(frame.layer, y, x), how);
    };
    this.overview.onpointermove = (event) => under(event, "point");
    this.overview.onclick = (event) => under(event, "click");
    this.drawings.append(this.overview);
  }

  /** Takes the size that the frame was fitted to. */
  layOut() {
    const { margin, columns, rows, cellWidth, cellHeight, width, height, aside, overviewSize, isWhole } = this.frame;
    resize(this.canvas, margin + columns * cellWidth + 2, RULER + rows * cellHeight + 2);
    const scale = Math.min(6, overviewSize / Math.max(width, height));
    this.small = [width, height].map((length) => Math.max(16, Math.round(length * scale)));
    resize(this.overview, ...this.small);
    this.overview.style.display = isWhole ? "none" : "";
    this.overview.style.margin = aside ? `${RULER}px 0 0 6px` : `6px 0 0 ${margin}px`;
    this.drawings.classList.toggle("aside", aside > 0);
  }

  press(event) {
    const { frame } = this, step = event.shiftKey ? 10 : 1;
    const move = {
      ArrowLeft: [0, 0, -step], ArrowRight: [0, 0, step], ArrowUp: [0, -step, 0],
      ArrowDown: [0, step, 0], PageUp: [-step, 0, 0], PageDown: [step, 0, 0],
      Home: [0, 0, -frame.width], End: [0, 0, frame.width], Enter: [0, 0, 0],
    }[event.key];
    if (!move || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    const how = event.key === "Enter" ? "enter" : "key";
    if (this.cursor < 0) return this.choose(frame.cellAt(frame.layer, frame.y0, frame.x0), how);
    const [, y, x] = frame.placeOf(this.cursor);
    this.choose(frame.cellAt(frame.layer + move[0], y + move[1], x + move[2]), how);
  }

  /** Takes the marks and the chosen cell (-1 if it is elsewhere). The frame then draws them. */
  show(marks, cursor, showsStates) {
    Object.assign(this, { marks, cursor, showsStates, marked: [] });
    for (let cell = 0; cell < marks.length; cell++) if (marks[cell]) this.marked.push(cell);
    if (!this.layerNote) return;
    const layers = [...new Set(this.marked.map((cell) => this.frame.layerOf(cell)))].sort((a, b) => a - b);
    const list = layers.length > 5 ? `${layers[0]} to ${layers.at(-1)}` : layers.join(", ");
    this.layerNote.textContent = layers.length ? `marks in layer ${list}` : "";
  }

  /** Three lists of cells that the window should hold, the most important first. */
  cellsToShow() {
    return [this.cursor >= 0 ? [this.cursor] : [], this.marked.filter((cell) => this.marks[cell] >= MISSING), this.marked];
  }

  stateOf(cell) {
    return this.showsStates && this.states ? STATES[this.states[cell] % CONFIRMED] : null;
  }

  markOf(cell) {
    return (this.marks[cell] < MISSING && this.stateOf(cell)) || MARKS[this.marks[cell]];
  }

  draw() {
    const { frame } = this, colour = palette();
    if (this.slider) {
      this.slider.value = frame.layer;
      this.layerName.value = frame.layerName();
    }
    const pen = this.canvas.getContext("2d");
    pen.clearRect(0, 0, this.canvas.clientWidth, this.canvas.clientHeight);
    pen.textBaseline = "middle";
    this.drawRulers(pen, colour);
    pen.font = "bold 12px monospace";
    for (let row = 0; row < frame.rows; row++) {
      for (let column = 0; column < frame.columns; column++) this.drawCell(pen, colour, row, column);
    }
    if (!frame.isWhole) this.drawOverview(colour);
  }

  drawRulers(pen, colour) {
    const { x0, y0, rows, columns, margin, cellWidth, cellHeight } = this.frame;
    pen.font = "10px monospace";
    pen.fillStyle = colour("faint");
    pen.textAlign = "right";
    for (let row = 0; row < rows; row++) pen.fillText(y0 + row, margin - 4, RULER + (row + 0.5) * cellHeight);
    pen.textAlign = "center";
    const every = Math.ceil((6 * String(x0 + columns).length + 4) / cellWidth);
    for (let column = 0; column < columns - (every > 1); column += every) {
      pen.fillText(x0 + column, margin + (column + 0.5) * cellWidth, RULER / 2);
    }
  }

  drawCell(pen, colour, row, column) {
    const { run, frame } = this, { cellWidth: width, cellHeight: height } = frame;
    const cell = frame.cellAt(frame.layer, frame.y0 + row, frame.x0 + column);
    const addresses = run?.addressesOf(this.array, cell) ?? [];
    const written = addresses.some((address) => run.written[address]);
    const mark = this.markOf(cell);
    const left = frame.margin + column * width, top = RULER + row * height;
    pen.fillStyle = colour(mark ? mark.colour : written ? "written" : "paper");
    pen.fillRect(left + 1, top + 1, width - 1, height - 1);
    pen.lineWidth = 1;
    pen.strokeStyle = colour("rule");
    pen.strokeRect(left + 0.5, top + 0.5, width, height);

    pen.fillStyle = colour(mark ? "paper" : "ink");
    const value = frame.showsValues && addresses.length === 1 ? run.valueText(run.held[addresses[0]], true) : "";
    pen.fillText(value, left + width / 2, top + height * 0.7, width - 5);
    pen.fillText(mark ? mark.sign : written ? "\u00b7" : "", left + width / 2, top + height * (value ? 0.32 : 0.55));
    if (cell === this.cursor) {
      pen.lineWidth = 3;
      pen.strokeStyle = colour("ink");
      pen.strokeRect(left + 1.5, top + 1.5, width - 2, height - 2);
    }
  }

  drawOverview(colour) {
    const { frame } = this, pen = this.overview.getContext("2d");
    const [width, height] = this.small;
    const across = width / frame.width, down = height / frame.height;
    const step = frame.strides[frame.plane[1]];
    // Runs of equal cells are one rectangle, at least `least` pixels thick so that lone marks show.
    const paint = (colourOf, least) => {
      for (let y = 0; y < frame.height; y++) {
        const row = frame.cellAt(frame.layer, y, 0);
        for (let x = 0, start = 0, name = colourOf(row); x++ < frame.width; ) {
          const next = x < frame.width ? colourOf(row + x * step) : null;
          if (next === name) continue;
          if (name) {
            pen.fillStyle = colour(name);
            const [w, h] = [Math.max(least, (x - start) * across), Math.max(least, Math.ceil(down))];
            pen.fillRect(Math.min(start * across, width - w), Math.min(Math.floor(y * down), height - h), w, h);
          }
          [start, name] = [x, next];
        }
      }
    };
    const { addresses, parts } = this.array;
    pen.clearRect(0, 0, width, height);
    if (this.run) paint((cell) => (this.run.written[addresses[cell * parts]] ? "written" : null), 1);
    paint((cell) => this.markOf(cell)?.colour ?? null, 2);
    pen.strokeStyle = colour("ink");
    pen.strokeRect(frame.x0 * across + 0.5, frame.y0 * down + 0.5, frame.columns * across - 1, frame.rows * down - 1);
  }
}
