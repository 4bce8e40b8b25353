// A `localeCompare` that is the same on every machine. It uses Unicode's root order for ASCII and accented Latin letters:
// letters decide first, then accents, then case. Other characters go by their code, and the locale is ignored.

/** @typedef {{letters: string, accents: string, cases: string}} SortKey Each level is compared as a plain string. */

const BEFORE_LETTERS = "\t\n\v\f\r _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$0123456789";
const ACCENTS = "\u0301\u0300\u0306\u0302\u030c\u030a\u0308\u030b\u0303\u0307\u0338\u0327\u0328\u0304";
/** Letters that sort as others with an accent, though Unicode does not decompose them. @type {Record<string, string>} */
const VARIANTS = { ß: "s\u036fs", æ: "a\u036fe", œ: "o\u036fe", ø: "o\u0338", ł: "l\u0338", đ: "d\u0338" };
/** @type {Record<string, (keyof SortKey)[]>} */
const LEVELS = {
  base: ["letters"],
  accent: ["letters", "accents"],
  case: ["letters", "cases"],
  variant: ["letters", "accents", "cases"],
};
const KEY_CACHE_SIZE = 20_000;

/** A cache, because a sort needs each key many times. @type {Map<string, SortKey>} */
const sortKeys = new Map();

/** @type {(this: unknown, other: unknown, locales?: unknown, options?: Intl.CollatorOptions) => number} */
export const localeCompare = function (other, _, { numeric = false, sensitivity = "variant", caseFirst } = {}) {
  const levels = LEVELS[sensitivity];
  if (!levels) throw new RangeError(`sensitivity must be one of ${Object.keys(LEVELS).join(", ")}`);
  const left = sortKey(`${this}`, numeric);
  const right = sortKey(`${other}`, numeric);
  for (const level of levels) {
    if (left[level] === right[level]) continue;
    const order = left[level] < right[level] ? -1 : 1;
    return level === "cases" && caseFirst === "upper" ? -order : order;
  }
  return 0;
};

/** @type {(text: string, numeric: boolean) => SortKey} */
const sortKey = (text, numeric) => {
  const name = (numeric ? "1" : "0") + text;
  let key = sortKeys.get(name);
  if (!key) {
    if (sortKeys.size >= KEY_CACHE_SIZE) sortKeys.clear();
    key = makeSortKey(text, numeric);
    sortKeys.set(name, key);
  }
  return key;
};

/** @type {(text: string, numeric: boolean) => SortKey} */
const makeSortKey = (text, numeric) => {
  const key = { letters: "", accents: "", cases: "" };
  for (const piece of text.normalize("NFD").match(numeric ? /\d+|./gsu : /./gsu) ?? []) {
    const lower = piece.toLowerCase();
    for (const unit of VARIANTS[lower] ?? [lower]) {
      if (unit >= "\u0300" && unit <= "\u036f") {
        key.accents += ACCENTS.includes(unit) ? String.fromCharCode(ACCENTS.indexOf(unit) + 1) : unit;
      } else {
        key.letters += numeric && unit >= "0" && unit < ":" ? numberWeight(unit) : weight(unit);
        key.accents += "\0";
        key.cases += piece === lower ? "0" : "1";
      }
    }
  }
  return key;
};

/** @param {string} character */
function weight(character) {
  const rank = BEFORE_LETTERS.indexOf(character);
  return rank < 0 ? `\uffff${character}` : String.fromCharCode(rank);
}

/** Encode a number so that one with more digits sorts later. @param {string} digits */
function numberWeight(digits) {
  const significant = digits.replace(/^0+/, "");
  return weight("0") + String.fromCharCode(significant.length) + significant;
}
