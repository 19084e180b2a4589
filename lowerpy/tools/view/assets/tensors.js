// A tensor in the side panel: its name, type and quantization, and a constant's numbers.

// Names in one model tend to differ at the end, so the whole is shown and the end stands out.
function nameLine(name) {
  const cut = name.search(/([^/]*\/)?[^/]*$/);
  return name && make("p", "name", name.slice(0, cut), make("b", "", name.slice(cut)));
}

function tensorBlock(tensor, role, neighbours) {
  const { type, values, size, range } = tensor, isShort = values && size <= 8;
  return make(
    "div", "tensor",
    row(make("span", "role", role), neighbours),
    nameLine(tensor.name),
    line(typeText(type) + (tensor.bytes ? `, ${bytesText(tensor.bytes)}` : "")),
    line(quantizationText(type)),
    isShort && make("p", "numbers", `[${values.join(", ")}]`),
    range && !isShort && line(`range ${range.map(shortened).join(" to ")}${tensor.zeros ? `, ${percent(tensor.zeros)} zeros` : ""}`),
    tensor.histogram && !isShort && histogram(tensor),
    values && !isShort && numbers(type.scales ? "Stored values" : "Values", values, size),
    type.scaleCount > 1 && numbers("Scales", type.scales, type.scaleCount),
    type.scaleCount > 1 && type.zeroPoints.length > 0 && numbers("Zero points", type.zeroPoints, type.scaleCount),
  );
}

function numbers(title, listed, count) {
  const label = listed.length < count ? `${title}: the first ${listed.length} of ${count.toLocaleString("en")}` : title;
  return make("details", "", make("summary", "", label), make("p", "numbers", listed.join(", ")));
}

// A bin with anything in it stays visible, since a few outliers are what spoils a quantization.
function histogram({ histogram: counts, edges, size }) {
  const most = Math.max(...counts), total = sum(counts), step = (edges[1] - edges[0]) / counts.length;
  const bars = counts.map((count, at) => {
    const height = count && Math.max(count / most, 0.03), low = edges[0] + at * step;
    const title = shape("title", {}, `${rounded(low)} to ${rounded(low + step)}: ${percent(count / total)}`);
    return shape("rect", { x: at, y: 1 - height, width: 0.85, height }, title);
  });
  const chart = shape("svg", { class: "histogram", viewBox: `0 0 ${counts.length} 1`, preserveAspectRatio: "none", role: "img", "aria-label": "Histogram" }, ...bars);
  const labels = [rounded(edges[0]), total < size ? `${countText(total)} of the values` : "", rounded(edges[1])];
  return make("div", "", chart, make("div", "row axis", labels.map(label => make("span", "", label))));
}
