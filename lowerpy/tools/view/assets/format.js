// Numbers, types and names as text.

const tail = (text, length) => (text.length > length ? "…" + text.slice(1 - length) : text);
const sizes = type => (type.shape === null ? "any rank" : type.shape.join("×") || "scalar");
const typeText = type => `${type.dtype} ${sizes(type)}`;
const rounded = (number, digits = 3) => `${+number.toPrecision(digits)}`;
const percent = share => (share > 0 && share < 0.001 ? "<0.1%" : `${(100 * share).toFixed(1)}%`);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const sum = numbers => numbers.reduce((total, number) => total + (number ?? 0), 0);

// Integers stay as they were written, since a JavaScript number holds only 53 bits.
const shortened = text => (/^-?\d+(\.\d*|(\.\d*)?e[-+]?\d+)$/.test(text) ? rounded(+text, 4) : text);

function scaled(number, base, units) {
  const power = Math.min(Math.floor(Math.log(Math.max(number, 1)) / Math.log(base)), units.length - 1);
  return `${power ? rounded(number / base ** power) : number}${units[power]}`;
}

const countText = count => scaled(count, 1000, ["", " k", " M", " G", " T"]);
const bytesText = bytes => scaled(bytes, 1000, [" B", " kB", " MB", " GB"]);
const timeText = seconds => (seconds < 1e-3 ? `${rounded(seconds * 1e6)} µs` : `${rounded(seconds * 1e3)} ms`);

function quantizationText({ scales, zeroPoints, scaleCount, axis, block }) {
  if (!scales) return "";
  if (scaleCount === 1) return `scale ${scales[0]}, zero point ${zeroPoints[0] ?? 0}`;
  return `${scaleCount} scales on axis ${axis}${block ? `, in blocks of ${block}` : ""}`;
}
