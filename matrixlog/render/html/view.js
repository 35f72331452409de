// One array on the screen: a window of readable cells and, if there is more, an overview of it all.

// Each mark has a sign as well as a colour.
const MARKS = [
  null,
  { sign: "*", colour: "needed", meaning: "needed by the chosen cell" },
  { sign: ">", colour: "reached", meaning: "reached by it" },
  { sign: "-", colour: "wrong", meaning: "needed on the CPU only" },
  { sign: "+", colour: "extra", meaning: "read on the GPU only" },
  { sign: "X", colour: "wrong", meaning: "wrong result" },
];
const NEEDED = 1, REACHED = 2, MISSING = 3, EXTRA = 4, WRONG = 5;
const MOST_ROWS = 12, RULER = 16, OVERVIEW = 192;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children); // Strings become text, never markup.
  return made;
}

const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

function palette() {
  const style = getComputedStyle(document.body), known = {};
  return (name) => (known[name] ??= style.getPropertyValue(`--${name}`));
}

function sizedCanvas(className, width, height) {
  const canvas = element("canvas", className);
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  canvas.style.width = `${width}px`;
  canvas.style.height = `${height}px`;
  canvas.getContext("2d").scale(devicePixelRatio, devicePixelRatio);
  return canvas;
}

class View {
  /**
   * `choose(cell, how)` is called with "point", "click" or "key". `room` is in pixels. A squat view
   * has its overview beside it, so that several can stand above each other.
   */
  constructor(run, array, room, isSquat, wrong, choose) {
    Object.assign(this, { run, array, wrong, choose, x0: 0, y0: 0, layer: 0, cursor: -1 });
    [this.height, this.width] = [1, 1, ...array.shape].slice(-2);
    this.area = this.height * this.width;
    this.depth = array.size / this.area;
    this.marks = new Uint8Array(array.size);
    this.margin = 8 * String(this.height - 1).length + 6;
    this.showsValues = array.parts === 1 && this.width * 44 + this.margin <= room && this.height <= 8;
    // Cells shrink a little if the whole array then fits.
    const fitting = Math.floor(Math.min(20, (room - this.margin) / this.width, (isSquat ? 200 : 400) / this.height));
    const side = fitting >= 14 ? fitting : 20;
    [this.cellWidth, this.cellHeight] = this.showsValues ? [44, 34] : [side, side];
    const isWhole = this.showsValues || fitting >= 14;
    const aside = isSquat && !isWhole && this.height > 1 ? Math.min(OVERVIEW, Math.floor(room / 3)) : 0;
    this.columns = clamp(Math.floor((room - aside - this.margin) / this.cellWidth), 1, this.width);
    this.rows = isWhole ? this.height : Math.min(this.height, isSquat ? 9 : MOST_ROWS);

    const caption = element("figcaption", "", element("b", "", array.name), " ");
    caption.append(element("span", "faint", `${array.dtype}[${array.shape}]`));
    this.figure = element("figure", "", caption);
    this.figure.dataset.name = array.name;
    if (this.depth > 1) this.addLayerControl();
    this.addCells();
    if (!isWhole) this.addOverview(aside || Math.min(OVERVIEW, room - this.margin), aside > 0);
  }

  addLayerControl() {
    this.slider = Object.assign(element("input"), { type: "range", max: this.depth - 1, value: 0 });
    this.slider.ariaLabel = `layer of ${this.array.name}`;
    this.slider.oninput = () => {
      this.layer = this.slider.valueAsNumber;
      this.draw();
    };
    this.layerName = element("output");
    this.layerNote = element("div", "layer-note");
    this.figure.append(element("label", "layers", "layer", this.slider, this.layerName), this.layerNote);
    this.figure.style.minWidth = "220px";
  }

  addCells() {
    const width = this.margin + this.columns * this.cellWidth + 2;
    const canvas = (this.canvas = sizedCanvas("cells", width, RULER + this.rows * this.cellHeight + 2));
    canvas.tabIndex = 0;
    canvas.role = "application";
    canvas.ariaLabel = `cells of ${this.array.name}; the arrow keys choose one`;
    const under = (event, how) => {
      const x = Math.floor((event.offsetX - this.margin) / this.cellWidth);
      const y = Math.floor((event.offsetY - RULER) / this.cellHeight);
      if (x < 0 || y < 0 || x >= this.columns || y >= this.rows) return;
      this.choose(this.cellAt(this.layer, this.y0 + y, this.x0 + x), how);
    };
    canvas.onpointermove = (event) => under(event, "point");
    canvas.onclick = (event) => under(event, "click");
    canvas.onkeydown = (event) => this.press(event);
    this.drawings = element("div", "drawings", canvas);
    this.figure.append(this.drawings);
  }

  addOverview(longest, isAside) {
    const scale = Math.min(6, longest / Math.max(this.width, this.height));
    this.small = [this.width, this.height].map((length) => Math.max(16, Math.round(length * scale)));
    this.overview = sizedCanvas("overview", ...this.small);
    this.overview.style.margin = isAside ? `${RULER}px 0 0 6px` : `6px 0 0 ${this.margin}px`;
    this.drawings.classList.toggle("aside", isAside);
    const under = (event, how) => {
      const x = Math.floor((event.offsetX / this.small[0]) * this.width);
      const y = Math.floor((event.offsetY / this.small[1]) * this.height);
      this.choose(this.cellAt(this.layer, y, x), how);
    };
    this.overview.onpointermove = (event) => under(event, "point");
    this.overview.onclick = (event) => under(event, "click");
    this.drawings.append(this.overview);
  }

  cellAt(z, y, x) {
    const row = clamp(z, 0, this.depth - 1) * this.height + clamp(y, 0, this.height - 1);
    return row * this.width + clamp(x, 0, this.width - 1);
  }

  placeOf(cell) {
    return indexOf([this.depth, this.height, this.width], cell);
  }

  press(event) {
    const step = event.shiftKey ? 10 : 1;
    const move = {
      ArrowLeft: [0, 0, -step], ArrowRight: [0, 0, step], ArrowUp: [0, -step, 0],
      ArrowDown: [0, step, 0], PageUp: [-step, 0, 0], PageDown: [step, 0, 0],
      Home: [0, 0, -this.width], End: [0, 0, this.width], Enter: [0, 0, 0],
    }[event.key];
    if (!move || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    if (this.cursor < 0) return this.choose(this.cellAt(this.layer, this.y0, this.x0), "key");
    const [, y, x] = this.placeOf(this.cursor);
    this.choose(this.cellAt(this.layer + move[0], y + move[1], x + move[2]), "key");
  }

  /** Shows marks and the chosen cell (-1 if it is elsewhere), moving the window to hold them. */
  show(marks, cursor) {
    Object.assign(this, { marks, cursor });
    const marked = [];
    for (let cell = 0; cell < marks.length; cell++) if (marks[cell]) marked.push(cell);
    const layers = [...new Set(marked.map((cell) => Math.floor(cell / this.area)))];
    if (this.layerNote) {
      const list = layers.length > 5 ? `${layers[0]} to ${layers.at(-1)}` : layers.join(", ");
      this.layerNote.textContent = layers.length ? `marks in layer ${list}` : "";
    }
    const differing = marked.filter((cell) => marks[cell] >= MISSING);
    const wanted = cursor >= 0 ? [cursor] : differing.length ? differing : marked;
    if (wanted.length) this.reveal(wanted);
    this.draw();
  }

  reveal(cells) {
    const inLayer = () => cells.filter((cell) => Math.floor(cell / this.area) === this.layer);
    if (!inLayer().length) [this.layer] = this.placeOf(cells[cells.length >> 1]);
    const here = inLayer();
    const visible = (cell) => {
      const x = (cell % this.width) - this.x0, y = Math.floor((cell % this.area) / this.width) - this.y0;
      return x >= 0 && y >= 0 && x < this.columns && y < this.rows;
    };
    if (here.every(visible)) return;
    const [, y, x] = this.placeOf(here.length > this.columns * this.rows ? here.at(-1) : here[here.length >> 1]);
    this.x0 = clamp(x - (this.columns >> 1), 0, this.width - this.columns);
    this.y0 = clamp(y - (this.rows >> 1), 0, this.height - this.rows);
  }

  markOf(cell) {
    return MARKS[this.wrong?.[cell] && this.marks[cell] < MISSING ? WRONG : this.marks[cell]];
  }

  draw() {
    const colour = palette();
    if (this.slider) {
      this.slider.value = this.layer;
      const index = indexOf(this.array.shape.slice(0, -2), this.layer);
      this.layerName.value = index.length > 1 ? `[${index}]` : `z=${this.layer}`;
    }
    const pen = this.canvas.getContext("2d");
    pen.clearRect(0, 0, this.canvas.clientWidth, this.canvas.clientHeight);
    pen.textBaseline = "middle";
    this.drawRulers(pen, colour);
    pen.font = "bold 12px monospace";
    for (let row = 0; row < this.rows; row++) {
      for (let column = 0; column < this.columns; column++) this.drawCell(pen, colour, row, column);
    }
    if (this.overview) this.drawOverview(colour);
  }

  drawRulers(pen, colour) {
    pen.font = "10px monospace";
    pen.fillStyle = colour("faint");
    pen.textAlign = "right";
    for (let row = 0; row < this.rows; row++) {
      pen.fillText(this.y0 + row, this.margin - 4, RULER + (row + 0.5) * this.cellHeight);
    }
    pen.textAlign = "center";
    const every = Math.ceil((6 * String(this.x0 + this.columns).length + 4) / this.cellWidth);
    for (let column = 0; column < this.columns - (every > 1); column += every) {
      pen.fillText(this.x0 + column, this.margin + (column + 0.5) * this.cellWidth, RULER / 2);
    }
  }

  drawCell(pen, colour, row, column) {
    const { run, cellWidth: width, cellHeight: height } = this;
    const cell = this.cellAt(this.layer, this.y0 + row, this.x0 + column);
    const addresses = run.addressesOf(this.array, cell);
    const written = addresses.some((address) => run.written[address]);
    const mark = this.markOf(cell);
    const left = this.margin + column * width, top = RULER + row * height;
    pen.fillStyle = colour(mark ? mark.colour : written ? "written" : "paper");
    pen.fillRect(left + 1, top + 1, width - 1, height - 1);
    pen.lineWidth = 1;
    pen.strokeStyle = colour("rule");
    pen.strokeRect(left + 0.5, top + 0.5, width, height);

    pen.fillStyle = colour(mark ? "paper" : "ink");
    const value = this.showsValues ? run.valueText(run.held[addresses[0]], 3) : "";
    pen.fillText(value, left + width / 2, top + height * 0.7, width - 5);
    pen.fillText(mark ? mark.sign : written ? "\u00b7" : "", left + width / 2, top + height * (value ? 0.32 : 0.55));
    if (cell === this.cursor) {
      pen.lineWidth = 3;
      pen.strokeStyle = colour("ink");
      pen.strokeRect(left + 1.5, top + 1.5, width - 2, height - 2);
    }
  }

  drawOverview(colour) {
    const pen = this.overview.getContext("2d");
    const [width, height] = this.small;
    const across = width / this.width, down = height / this.height;
    const first = this.layer * this.area;
    // Runs of equal cells are one rectangle, at least `least` pixels thick so that lone marks show.
    const paint = (colourOf, least) => {
      for (let y = 0; y < this.height; y++) {
        const row = first + y * this.width;
        for (let x = 0, start = 0, name = colourOf(row); x++ < this.width; ) {
          const next = x < this.width ? colourOf(row + x) : null;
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
    const { addresses, parts } = this.array, { written } = this.run;
    pen.clearRect(0, 0, width, height);
    paint((cell) => (written[addresses[cell * parts]] ? "written" : null), 1);
    paint((cell) => this.markOf(cell)?.colour ?? null, 2);
    pen.strokeStyle = colour("ink");
    pen.strokeRect(this.x0 * across + 0.5, this.y0 * down + 0.5, this.columns * across - 1, this.rows * down - 1);
  }
}

