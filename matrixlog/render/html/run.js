// One recorded run: its graph, what each address holds at some moment, and walks in both directions.

async function unpack(text, Type) {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = binary.charCodeAt(i);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Type(await new Response(stream).arrayBuffer());
}

async function unpackDifferences(text) {
  const values = await unpack(text, Int32Array);
  for (let i = 1; i < values.length; i++) values[i] += values[i - 1];
  return values;
}

class Run {
  static async load(data) {
    const run = new Run();
    run.sites = data.sites;
    const site = (run.site = await unpack(data.site, Int32Array));
    for (const name of ["left", "right", "control", "address"]) {
      const column = (run[name] = await unpack(data[name], Int32Array));
      const latest = new Int32Array(data.sites.length);
      for (let node = 0; node < column.length; node++) column[node] = latest[site[node]] += column[node];
    }
    run.values = await unpack(data.value, Float64Array);
    run.numbers = await unpack(data.number, Int8Array);
    run.final = await unpackDifferences(data.final);
    run.arrays = await Promise.all(data.arrays.map(async (array) => {
      const addresses = await unpackDifferences(array.addresses);
      return { ...array, addresses, size: addresses.length / array.parts };
    }));
    run.index();
    run.goTo(run.writes.length);
    return run;
  }

  index() {
    const drawn = new Uint8Array(this.final.length);
    for (const array of this.arrays) for (const address of array.addresses) drawn[address] = 1;
    this.placed = []; // The nodes that have an address; `values` has one entry for each.
    this.writes = [];
    this.entry = new Int32Array(this.final.length);
    const lastChild = (this.lastChild = new Int32Array(this.site.length));
    for (let node = 0; node < this.site.length; node++) {
      lastChild[this.left[node]] = lastChild[this.right[node]] = lastChild[this.control[node]] = node;
      const address = this.address[node];
      if (address < 0) continue;
      this.placed.push(node);
      if (this.siteOf(node).isInput) this.entry[address] = node;
      else if (node && this.siteOf(node).isWrite && drawn[address]) this.writes.push(node);
    }
    this.seen = new Uint8Array(this.site.length);
  }

  siteOf(node) {
    return this.sites[this.site[node]];
  }

  /** Sets the moment to just after the first `count` writes. */
  goTo(count) {
    this.moment = count;
    this.held = this.final;
    if (count < this.writes.length) {
      const now = count ? this.writes[count - 1] : 0;
      this.held = this.entry.slice();
      for (const node of this.placed) {
        if (node > now) break;
        this.held[this.address[node]] = node;
      }
    }
    this.written = new Uint8Array(this.held.length);
    for (let address = 0; address < this.held.length; address++) {
      if (this.writeBehind(this.held[address])) this.written[address] = 1;
    }
  }

  /** The node that wrote what `node` holds, or 0. */
  writeBehind(node) {
    while (this.siteOf(node).isMerge && node) node = this.left[node];
    return this.siteOf(node).isWrite ? node : 0;
  }

  /** Where a write was made: in a kernel, if the host only fetched the value from there. */
  placeOfWrite(write) {
    let node = write;
    while (node && this.siteOf(node).isMove) node = this.left[node];
    return this.siteOf(this.siteOf(node).isKernelStore ? node : write);
  }

  addressesOf(array, cell) {
    return [...array.addresses.subarray(cell * array.parts, (cell + 1) * array.parts)]
      .filter((address) => address >= 0);
  }

  /** The array and cell that hold an address. */
  locate(address) {
    for (const array of this.arrays) {
      const place = array.addresses.indexOf(address);
      if (place >= 0) return { name: array.name, cell: Math.floor(place / array.parts) };
    }
  }

  /** The most characters in the short text of any value that a cell of the array ever holds. */
  longestValue(array) {
    const own = new Set(array.addresses);
    let longest = 1;
    this.placed.forEach((node, at) => {
      if (own.has(this.address[node])) longest = Math.max(longest, numberText(this.values[at], this.numbers[at], true).length);
    });
    return longest;
  }

  valueText(node, isShort) {
    let low = 0, high = this.placed.length;
    while (low < high) {
      const middle = (low + high) >> 1;
      if (this.placed[middle] < node) low = middle + 1;
      else high = middle;
    }
    return this.placed[low] === node ? numberText(this.values[low], this.numbers[low], isShort) : "";
  }

  /** By address: the cells on entry behind `nodes`, and the written cells. And the sites passed. */
  behind(nodes) {
    const { left, right, control, site, address, sites } = this;
    const seen = this.seen.fill(0);
    const entries = new Uint8Array(this.final.length), steps = entries.slice();
    const passed = new Uint8Array(sites.length);
    const stack = [...nodes];
    seen[0] = 1;
    while (stack.length) {
      const node = stack.pop();
      if (seen[node]) continue;
      seen[node] = 1;
      const { isInput, isWrite } = sites[site[node]];
      if (isInput) entries[address[node]] = 1;
      else if (isWrite) {
        passed[site[node]] = 1;
        if (address[node] >= 0) steps[address[node]] = 1;
      }
      stack.push(left[node], right[node], control[node]);
    }
    return { entries, steps, sites: sites.filter((_, number) => passed[number]) };
  }

  /** By address: the written cells whose present value depends on `nodes`. */
  ahead(nodes) {
    const { left, right, control, lastChild, held, written } = this;
    const seen = this.seen.fill(0);
    const seeds = nodes.filter((node) => node);
    for (const node of seeds) seen[node] = 1;
    for (let node = Math.min(...seeds), last = Math.max(...seeds); node <= last; node++) {
      seen[node] |= seen[left[node]] | seen[right[node]] | seen[control[node]];
      if (seen[node] && lastChild[node] > last) last = lastChild[node];
    }
    const reached = new Uint8Array(held.length);
    for (let address = 0; address < held.length; address++) reached[address] = seen[held[address]] & written[address];
    return reached;
  }
}

/** For each cell of an array, whether any of its parts is set in a table by address. */
function cellsIn(array, byAddress) {
  const { addresses, parts } = array;
  const cells = new Uint8Array(array.size);
  for (let i = 0; i < addresses.length; i++) if (byAddress[addresses[i]]) cells[(i / parts) | 0] = 1;
  return cells;
}

function indexOf(shape, cell) {
  const index = [];
  for (let axis = shape.length - 1; axis >= 0; axis--) {
    index[axis] = cell % shape[axis];
    cell = Math.floor(cell / shape[axis]);
  }
  return index;
}

