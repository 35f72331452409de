// Compaction in one pass. The CPU loop carries only `count`, a running sum of flags, so this is the
// single-pass scan with the flags made on the way in and the scatter done on the way out.
@group(0) @binding(4) var<storage, read> value_quads: array<vec4u>; // The same, for wide loads.
@group(0) @binding(5) var<storage, read> keep_quads: array<vec4u>;

// The tile's kept cells, closed up, so that neighbours write neighbouring words.
var<workgroup> packed: array<u32, TILE>;

var<private> rows: array<vec4u, ROWS>;
var<private> flags: array<u32, ROWS>; // A bit for each cell of the row's quad.

fn flag_bits(quad: vec4u) -> u32 {
    let bits = select(vec4u(), vec4u(1u, 2u, 4u, 8u), (quad & vec4u(SIGNIFICANT)) != vec4u());
    return bits.x | bits.y | bits.z | bits.w;
}

fn load_rows(tile: u32) {
    if (tile + 1u) * TILE <= arrayLength(&keep) {
        for (var row = 0u; row < ROWS; row++) { // Unrolled.
            rows[row] = keep_quads[quad_of(tile, row)];
        }
        for (var row = 0u; row < ROWS; row++) { // Unrolled.
            let quad = quad_of(tile, row);
            flags[row] = flag_bits(rows[row]);
            if SOURCE == VALUES {
                rows[row] = value_quads[quad];
            } else if SOURCE == INDICES {
                rows[row] = first_index + 4u * quad + vec4u(0u, 1u, 2u, 3u);
            }
        }
    } else {
        for (var row = 0u; row < ROWS; row++) { // Unrolled.
            let cell = 4u * quad_of(tile, row);
            rows[row] = vec4u(item(cell), item(cell + 1u), item(cell + 2u), item(cell + 3u));
            let terms = vec4u(term(cell), term(cell + 1u), term(cell + 2u), term(cell + 3u));
            flags[row] = flag_bits(terms);
        }
    }
}

@compute @workgroup_size(WORKGROUP)
fn compact_fused(id: Invocation) {
    _ = join(id);
    let tile = take_tile();
    if tile * TILE >= arrayLength(&keep) {
        return;
    }
    load_rows(tile);

    var places: array<u32, ROWS>;
    var team_count = 0u;
    for (var row = 0u; row < ROWS; row++) { // Unrolled.
        let counts = team_scan(countOneBits(flags[row]));
        places[row] = team_count + counts.x;
        team_count += counts.y;
    }
    let counts = scan_teams(team_count);
    post(tile, OWN, counts.y);
    for (var row = 0u; row < ROWS; row++) { // Unrolled.
        var place = counts.x + places[row];
        for (var part = 0u; part < 4u; part++) { // Unrolled.
            if (flags[row] >> part & 1u) == 1u {
                packed[place] = rows[row][part];
                place++;
            }
        }
    }

    let before = look_back(tile, counts.y); // Its barrier publishes `packed`.
    for (var row = 0u; row < ROWS; row++) { // Unrolled.
        if 4u * row * WORKGROUP < counts.y {
            for (var part = 0u; part < 4u; part++) { // Unrolled.
                let place = (4u * row + part) * WORKGROUP + lane;
                if place < counts.y {
                    kept[before + place] = packed[place];
                }
            }
        }
    }
    if lane == 0u && (tile + 1u) * TILE >= arrayLength(&keep) {
        count = before + counts.y;
    }
}
