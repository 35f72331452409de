// Numbers as text. No digit that is shown is a false one.

const NOT_A_NUMBER = 0, BOOL = 1, INT = 2, COMPLEX = 4;
const EXACT_INTEGERS = 2 ** 53; // A trace keeps its values as doubles, which round larger ones.

/** `isShort` asks for about three digits, to fit a cell. Whole numbers always keep all of theirs. */
function numberText(value, kind, isShort) {
  if (kind === NOT_A_NUMBER) return "";
  if (kind === BOOL) return value ? "True" : "False";
  if (kind === COMPLEX) return `|${realText(value, isShort)}|`;
  const isRounded = kind === INT && Math.abs(value) >= EXACT_INTEGERS;
  return isRounded ? `\u2248${value.toExponential(isShort ? 2 : 14)}` : realText(value, isShort);
}

function realText(value, isShort) {
  if (!Number.isFinite(value)) return Number.isNaN(value) ? "nan" : value > 0 ? "inf" : "-inf";
  const size = Math.abs(value);
  if (size >= EXACT_INTEGERS || (size && size < 1e-4)) {
    return Number(value.toPrecision(isShort ? 2 : digitsOf(value))).toExponential();
  }
  if (Number.isInteger(value)) return String(value);
  // A fraction keeps its integer part and a decimal, so that 3006.4 reads as neither 3010 nor 3006.
  const least = size >= 100 ? String(Math.trunc(size)).length + 1 : 3;
  const text = value.toPrecision(Math.min(17, Math.max(least, isShort ? 0 : digitsOf(value))));
  return Number.isInteger(Number(text)) ? text : String(Number(text));
}

/** The fewest digits that tell a float32 from its neighbours. A double gets nine. */
function digitsOf(value) {
  let digits = 1;
  while (digits < 9 && Math.fround(Number(value.toPrecision(digits))) !== value) digits++;
  return digits;
}
