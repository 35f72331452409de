// The part of an array that is on the screen. Sides that draw the same array share one frame, so
// they always show the same cells.

const MOST_ROWS = 12, MOST_SQUAT_ROWS = 9, MOST_ROWS_OF_VALUES = 8, RULER = 16, OVERVIEW = 192;
const DIGIT = 7.3; // The width of a character in a cell, in pixels.

const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

class Frame {
  /** `plane` has the two axes to draw. Each combination of the others is a layer. */
  constructor({ shape, plane }) {
    this.shape = [1, 1, ...shape].slice(-Math.max(2, shape.length));
    this.plane = plane;
    this.others = this.shape.map((_, axis) => axis).filter((axis) => !plane.includes(axis));
    this.strides = this.shape.map((_, axis) => this.shape.slice(axis + 1).reduce((a, b) => a * b, 1));
    [this.height, this.width] = plane.map((axis) => this.shape[axis]);
    this.layerShape = this.others.map((axis) => this.shape[axis]);
    this.depth = this.layerShape.reduce((a, b) => a * b, 1);
    Object.assign(this, { x0: 0, y0: 0, layer: 0, views: [] });
  }

  /**
   * Sizes the window for `room` pixels. A squat frame has its overview beside it, so that several
   * can stand above each other.
   */
  fit(room, isSquat) {
    this.margin = 8 * String(this.height - 1).length + 6;
    const isSmall = this.height <= MOST_ROWS_OF_VALUES && this.width * 44 + this.margin <= room;
    const longest = isSmall ? Math.max(...this.views.map((view) => view.longestValue())) : 0;
    const wide = Math.max(44, Math.ceil(longest * DIGIT) + 6);
    this.showsValues = longest > 0 && this.width * wide + this.margin <= room;
    // Cells shrink a little if the whole array then fits.
    const fitting = Math.floor(Math.min(20, (room - this.margin) / this.width, (isSquat ? 200 : 400) / this.height));
    const side = fitting >= 14 ? fitting : 20;
    [this.cellWidth, this.cellHeight] = this.showsValues ? [wide, 34] : [side, side];
    this.isWhole = this.showsValues || fitting >= 14;
    this.aside = isSquat && !this.isWhole && this.height > 1 ? Math.min(OVERVIEW, Math.floor(room / 3)) : 0;
    this.overviewSize = this.aside || Math.min(OVERVIEW, room - this.margin);
    this.columns = clamp(Math.floor((room - this.aside - this.margin) / this.cellWidth), 1, this.width);
    this.rows = this.isWhole ? this.height : Math.min(this.height, isSquat ? MOST_SQUAT_ROWS : MOST_ROWS);
    this.moveTo(this.y0, this.x0);
  }

  moveTo(y, x) {
    this.x0 = clamp(x, 0, this.width - this.columns);
    this.y0 = clamp(y, 0, this.height - this.rows);
  }

  /** The flat cell at a layer, row and column, or the nearest one. */
  cellAt(z, y, x) {
    const [down, across] = this.plane.map((axis) => this.strides[axis]);
    const layer = indexOf(this.layerShape, clamp(z, 0, this.depth - 1));
    const first = layer.reduce((cell, at, n) => cell + at * this.strides[this.others[n]], 0);
    return first + clamp(y, 0, this.height - 1) * down + clamp(x, 0, this.width - 1) * across;
  }

  along(cell, axis) {
    return Math.floor(cell / this.strides[axis]) % this.shape[axis];
  }

  layerOf(cell) {
    let layer = 0;
    for (const axis of this.others) layer = layer * this.shape[axis] + this.along(cell, axis);
    return layer;
  }

  placeOf(cell) {
    return [this.layerOf(cell), ...this.plane.map((axis) => this.along(cell, axis))];
  }

  /** "z=3" for the first of three axes, and otherwise the index with the plane left open. */
  layerName() {
    if (this.others.length === 1 && this.others[0] === 0) return `z=${this.layer}`;
    const index = indexOf(this.layerShape, this.layer);
    return `[${this.shape.map((_, axis) => index[this.others.indexOf(axis)] ?? ":").join(", ")}]`;
  }

  /** Moves the window to what matters most in any of its views, and redraws them. */
  follow() {
    const wanted = this.views.map((view) => view.cellsToShow());
    const cells = [0, 1, 2].map((rank) => wanted.flatMap((lists) => lists[rank])).find((list) => list.length);
    if (cells) this.reveal(cells);
    this.draw();
  }

  reveal(cells) {
    const inLayer = () => cells.filter((cell) => this.layerOf(cell) === this.layer);
    if (!inLayer().length) this.layer = this.layerOf(cells[cells.length >> 1]);
    const here = inLayer().sort((a, b) => a - b);
    const visible = (cell) => {
      const y = this.along(cell, this.plane[0]) - this.y0, x = this.along(cell, this.plane[1]) - this.x0;
      return x >= 0 && y >= 0 && x < this.columns && y < this.rows;
    };
    if (here.every(visible)) return;
    const [, y, x] = this.placeOf(here.length > this.columns * this.rows ? here.at(-1) : here[here.length >> 1]);
    this.moveTo(y - (this.rows >> 1), x - (this.columns >> 1));
  }

  draw() {
    for (const view of this.views) view.draw();
  }
}
