// One source file, with the lines that matter to the chosen cell or item lit.

class Listing {
  constructor(file) {
    this.name = file.name;
    const digits = String(file.lines.length).length;
    this.lines = file.lines.map((text, index) => {
      const line = element("div", "line", text);
      line.dataset.number = String(index + 1).padStart(digits);
      return line;
    });
    this.box = element("div", "listing");
    for (const line of this.lines) this.box.append(line);
    this.box.tabIndex = 0;
    this.section = element("section", "", element("h2", "", file.name), this.box);
    this.marked = [];
  }

  addBadge(number, badge) {
    this.lines[number - 1]?.append(badge);
  }

  /** Lights the lines `lit`, scrolling to the first, and more faintly the lines `fed`. */
  light(lit, fed) {
    for (const line of this.marked) line.classList.remove("lit", "fed");
    const find = (numbers) => numbers.map((number) => this.lines[number - 1]).filter(Boolean);
    for (const line of find(fed)) line.classList.add("fed");
    for (const line of find(lit)) line.classList.add("lit");
    this.marked = find([...lit, ...fed]);

    const [first] = this.marked;
    const offset = first?.offsetTop - this.box.scrollTop;
    if (offset < 0 || offset > this.box.clientHeight - first?.offsetHeight) {
      this.box.scrollTop = first.offsetTop - this.box.clientHeight / 2;
    }
  }
}

