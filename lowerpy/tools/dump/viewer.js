// Draws only what is in view, so a frame costs the same in any model.
// Text from the model reaches the page through text nodes alone.

const CHARACTER = 6.7, BAND = 22, LINE = 15, LISTED = 200;
// Below this scale text cannot be read, and all nodes of a colour are one path.
const FAR = 0.35;
const FAMILIES = Object.entries({
  linear: /Conv|FullyConnected|MatMul|Gemm|LSTM|GRU|SVDF/,
  window: /Pool|Reduce|Resize|Norm|Standardize/,
  activation: /ReLU|Tanh|Sigmoid|Logistic|Swish|ELU|Softmax/,
  recode: /uantize|Cast|Densify|Reinterpret/,
  layout: /^Tensor|code$/,
  control: /^(If|While|Call)|Variable/,
});

const $ = id => document.getElementById(id);
const model = JSON.parse($("model").textContent);
const graphs = model.graphs.map(name => ({ name, nodes: [], edges: [] }));
const view = { x: 0, y: 0, scale: 1 };
let shown, chosen, found = [], frame;

function make(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  for (const child of children) element.append(child);
  return element;
}

function shape(tag, attributes, ...children) {
  const element = document.createElementNS($("drawing").namespaceURI, tag);
  for (const name in attributes) element.setAttribute(name, attributes[name]);
  element.append(...children);
  return element;
}

const tail = (text, length) => (text.length > length ? "…" + text.slice(1 - length) : text);
const sizes = ([, dims]) => (dims === null ? "any rank" : dims.join("×") || "scalar");
const typeText = type => `${type[0]} ${sizes(type)}`;

// Constants are not drawn as nodes: they are lines on the card of each op that reads them.
function readModel() {
  for (const node of model.nodes) {
    Object.assign(node, { name: node.name ?? "", graph: graphs[node.graph ?? 0], operands: [], from: [], to: [] });
    if (node.kind !== "constant") node.graph.nodes.push(node);
  }
  for (const [from, to, name, type, result, operand] of model.edges) {
    const source = model.nodes[from], target = model.nodes[to];
    const edge = { source, target, name, type: model.types[type], result, operand };
    target.operands.push(edge);
    if (source.kind !== "constant") for (const list of [source.to, target.from, target.graph.edges]) list.push(edge);
  }
}

function measure(node) {
  const constants = node.operands.filter(edge => edge.source.kind === "constant").map(edge => {
    const values = edge.source.attributes?.values;
    const short = value => (typeof value === "number" && value % 1 ? +value.toPrecision(4) : value);
    const listed = `[${[values].flat(Infinity).map(short).join(", ")}]`;
    return values !== undefined && listed.length <= 26 ? listed : typeText(edge.type);
  });
  const activation = node.attributes?.activation;
  node.title = tail(node.kind === "op" ? node.op + (activation ? ` + ${activation}` : "") : node.name || node.op, 30);
  node.lines = node.kind !== "op" ? [node.kind] : constants.slice(0, 3).map(line => tail(line, 26));
  if (constants.length > 3) node.lines[2] = `${constants.length - 2} more constants`;
  node.width = Math.max(96, ...[node.title, ...node.lines].map(text => text.length * CHARACTER + 20));
  node.height = BAND + (node.lines.length && node.lines.length * LINE + 6);
  const isForeign = node.attributes && ("custom" in node.attributes || "reason" in node.attributes);
  const family = isForeign ? "foreign" : (FAMILIES.find(([, pattern]) => pattern.test(node.op))?.[0] ?? "other");
  node.family = node.kind === "op" ? family : "end";
}

function trace(wire) {
  const { points } = wire, [[startX, top], [endX, bottom]] = [points[0], points.at(-1)];
  const steps = points.slice(1).map(([x, y], at) => {
    const [lastX, lastY] = points[at], middle = (y + lastY) / 2;
    return x === lastX ? `V${y}` : `C${lastX},${middle} ${x},${middle} ${x},${y}`;
  });
  wire.path = `M${points[0]}${steps.join("")}`;
  wire.arrow = wire.edge ? `M${endX},${bottom}l-3.5,-7h7z` : "";
  Object.assign(wire, { top, bottom, left: Math.min(startX, endX), right: Math.max(startX, endX) });
}

function show(graph) {
  if (!graph.bounds) {
    graph.nodes.forEach(measure);
    Object.assign(graph, layOut(graph.nodes, graph.edges));
    graph.wires.forEach(trace);
  }
  [shown, $("graphs").selectedIndex] = [graph, graphs.indexOf(graph)];
  fit();
  // A long model opens readable, at its first input, rather than whole and tiny.
  if (view.scale < 0.6) Object.assign(view, { scale: 1, x: graph.nodes[0].x, y: viewport().height / 2 - 30 });
  choose(null);
}

const viewport = () => $("drawing").getBoundingClientRect();

function fittingScale() {
  const { left, right, top, bottom } = shown.bounds, { width, height } = viewport();
  return Math.min((width - 60) / (right - left), (height - 40) / (bottom - top), 1.2);
}

function fit() {
  const { left, right, top, bottom } = shown.bounds;
  move({ x: (left + right) / 2, y: (top + bottom - GAP_Y) / 2, scale: fittingScale() });
}

function move(changes) {
  Object.assign(view, changes);
  frame ??= requestAnimationFrame(draw);
}

function pointAt({ clientX, clientY }) {
  const { left, top, width, height } = viewport();
  return [view.x + (clientX - left - width / 2) / view.scale, view.y + (clientY - top - height / 2) / view.scale];
}

function zoom(factor, [x, y] = [view.x, view.y]) {
  const scale = Math.min(Math.max(view.scale * factor, fittingScale() / 2), 4), kept = view.scale / scale;
  move({ scale, x: x + (view.x - x) * kept, y: y + (view.y - y) * kept });
}

const pan = (dx, dy) => move({ x: view.x + dx / view.scale, y: view.y + dy / view.scale });
const box = ({ x, y, width, height }) => `M${x - width / 2},${y - height / 2}h${width}v${height}h${-width}z`;

function touchesChosen({ source, edge, lane, start }) {
  const leadsThere = edge ? edge.target === chosen : chosen?.from.some(to => to.lane === lane && start < to.skipped);
  return source === chosen || leadsThere;
}

function draw() {
  frame = null;
  const { width, height } = viewport(), { x, y, scale } = view, far = scale < FAR;
  const reachX = width / 2 / scale + 120, reachY = height / 2 / scale + 60;
  const inView = node => Math.abs(node.x - x) < reachX && Math.abs(node.y - y) < reachY;
  const nodes = shown.nodes.filter(inView);
  const wires = shown.wires.filter(
    ({ top, bottom, left, right }) => top < y + reachY && bottom > y - reachY && left < x + reachX && right > x - reachX,
  );
  const path = (kind, parts) => shape("path", { class: kind, d: parts.join("") });
  const wiring = (kind, some) => [
    path(`wire ${kind}`, some.map(wire => wire.path)),
    path(`arrow ${kind}`, far ? [] : some.map(wire => wire.arrow)),
  ];
  const bands = Object.entries(Object.groupBy(far ? nodes : [], node => node.family));
  $("scene").setAttribute("class", far ? "far" : "");
  $("scene").setAttribute("transform", `translate(${width / 2 - x * scale},${height / 2 - y * scale}) scale(${scale})`);
  $("scene").replaceChildren(
    ...wiring("", wires),
    ...wiring("chosen", wires.filter(touchesChosen)),
    ...bands.map(([family, members]) => path(`band ${family}`, members.map(box))),
    ...(far ? [] : [...nodes.flatMap(shapeLabels), ...nodes.map(node => (node.card ??= card(node)))]),
    path("outline", found.filter(node => node.graph === shown && inView(node)).map(box)),
    path("outline chosen", chosen ? [box(chosen)] : []),
  );
  $("scroll").value = y / shown.bounds.bottom;
}

// One label for each result, where it leaves its node.
function shapeLabels(node) {
  const results = [...new Set(node.to.map(edge => sizes(edge.type)))];
  const text = tail(results.slice(0, 2).join(", ") + (results.length > 2 ? ", …" : ""), 40);
  const place = { x: node.x, y: node.y + node.height / 2 + 17 };
  return text ? [shape("text", { ...place, class: node === chosen ? "shape chosen" : "shape" }, text)] : [];
}

function card({ x, y, width, height, title, lines, family, name }) {
  const [left, rx] = [-width / 2, family === "end" ? 11 : 5];
  return shape(
    "g", { class: `node ${family}`, transform: `translate(${x},${y - height / 2})` },
    shape("title", {}, name),
    shape("rect", { class: "card", x: left, width, height, rx }),
    shape("rect", { class: "band", x: left, width, height: BAND, rx }),
    shape("rect", { class: "band", x: left, y: BAND / 2, width, height: lines.length ? BAND / 2 : 0 }),
    shape("text", { class: "title", y: 15 }, title),
    ...lines.map((line, at) => shape("text", { y: BAND + (at + 1) * LINE - 1 }, line)),
  );
}

function choose(node) {
  chosen = node;
  $("details").replaceChildren(...(node ? nodeDetails(node) : graphDetails()).flat());
  $("details").scrollTop = 0;
  move({});
}

function goTo(node) {
  if (node.graph !== shown) show(node.graph);
  move({ x: node.x, y: node.y, scale: Math.max(view.scale, 1) });
  choose(node);
}

const link = (text, onclick) => Object.assign(make("button", "", text), { onclick });
const row = (key, value) => make("div", "row", make("span", "", key), make("span", "", value));

function section(title, items, render) {
  const more = items.length > LISTED ? [make("p", "", `and ${items.length - LISTED} more`)] : [];
  return items.length ? [make("h3", "", title), ...items.slice(0, LISTED).map(render), ...more] : [];
}

function tensor(edge, other) {
  const isConstant = other.kind === "constant", values = other.attributes?.values;
  const facts = [typeText(edge.type), edge.type[2], isConstant && values !== undefined && JSON.stringify(values)];
  const heading = isConstant ? "constant" : link(other.op, () => goTo(other));
  const lines = facts.filter(Boolean).map(fact => make("p", "", fact));
  return make("div", "tensor", heading, make("p", "name", edge.name), ...lines);
}

function nodeDetails(node) {
  const attributes = Object.entries(node.attributes ?? {}).filter(([, value]) => value !== null);
  const text = value => (typeof value === "string" ? value : JSON.stringify(value));
  return [
    make("h2", "", node.op),
    make("p", "", node.operator ? `${node.operator} ${node.name}` : node.name),
    section("Attributes", attributes, ([key, value]) => row(key, text(value))),
    section("Subgraphs", node.subgraphs ?? [], at => row(link(graphs[at].name, () => show(graphs[at])), "")),
    section("Operands", node.operands, edge => tensor(edge, edge.source)),
    section("Read by", node.to, edge => tensor(edge, edge.target)),
  ];
}

function graphDetails() {
  const ofKind = kind => shown.nodes.filter(node => node.kind === kind), ops = ofKind("op");
  const counts = [...Map.groupBy(ops, node => node.op)].sort((a, b) => b[1].length - a[1].length);
  const end = node => {
    const edge = node.to[0] ?? node.operands[0];
    return make("div", "tensor", link(node.name || node.op, () => goTo(node)), make("p", "", edge ? typeText(edge.type) : ""));
  };
  const list = op => link(op, () => (($("search").value = op), search()));
  return [
    make("h2", "", shown.name),
    make("p", "", `${ops.length} ops. Drag or scroll to move, Ctrl and scroll to zoom, click a node for details.`),
    section("Inputs", ofKind("input"), end),
    section("Outputs", ofKind("output"), end),
    section("Ops", counts, ([op, members]) => row(list(op), `${members.length}`)),
  ];
}

function search() {
  const wanted = $("search").value.trim().toLowerCase();
  const words = node => {
    const tensors = [...node.to, ...node.operands.filter(edge => edge.source.kind === "constant")];
    return [node.op, node.name, node.operator, ...tensors.map(edge => edge.name)].join("\n").toLowerCase();
  };
  const all = wanted ? [shown, ...graphs.filter(graph => graph !== shown)].flatMap(graph => graph.nodes) : [];
  found = all.filter(node => (node.words ??= words(node)).includes(wanted));
  const exact = found.find(node => node.name.toLowerCase() === wanted);
  if (found.length) step(found.indexOf(exact ?? found[0]));
  else ($("count").textContent = wanted ? "no match" : ""), move({});
}

function step(index) {
  index = (index + found.length) % found.length;
  $("count").textContent = `${index + 1} of ${found.length}`;
  goTo(found[index]);
}

function listen() {
  const drawing = $("drawing"), pointers = new Map();
  const spread = () => {
    const [a, b] = pointers.values();
    return Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);
  };
  let travelled = 0;
  drawing.onpointerdown = event => {
    drawing.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, event);
    travelled = 0;
  };
  drawing.onpointermove = event => {
    const last = pointers.get(event.pointerId);
    if (!last) return;
    const before = pointers.size === 2 && spread(), dx = last.clientX - event.clientX, dy = last.clientY - event.clientY;
    pointers.set(event.pointerId, event);
    travelled += Math.hypot(dx, dy);
    if (before) zoom(spread() / before, pointAt(event));
    else pan(dx, dy);
  };
  drawing.onpointerup = drawing.onpointercancel = event => {
    if (!pointers.delete(event.pointerId) || travelled > 4) return;
    const [x, y] = pointAt(event), slack = 3 / view.scale;
    const isHit = node => Math.abs(node.x - x) < node.width / 2 + slack && Math.abs(node.y - y) < node.height / 2 + slack;
    const node = shown.nodes.find(isHit);
    if (node && view.scale < FAR) goTo(node);
    else choose(node);
  };
  drawing.addEventListener("wheel", event => {
    event.preventDefault();
    const unit = event.deltaMode ? 20 : 1;
    if (event.ctrlKey || event.metaKey) zoom(Math.exp(-Math.max(-40, Math.min(event.deltaY * unit, 40)) / 100), pointAt(event));
    else pan(event.deltaX * unit, event.deltaY * unit);
  }, { passive: false });

  $("search").oninput = search;
  $("search").onkeydown = event => {
    if (event.key === "Enter" && found.length) step(found.indexOf(chosen) + (event.shiftKey ? -1 : 1));
  };
  $("graphs").onchange = () => show(graphs[$("graphs").selectedIndex]);
  $("scroll").oninput = () => {
    const y = $("scroll").value * shown.bounds.bottom;
    const nearest = shown.nodes.reduce((a, b) => (Math.abs(b.y - y) < Math.abs(a.y - y) ? b : a));
    move({ y, x: Math.abs(nearest.x - view.x) * view.scale > viewport().width / 2 ? nearest.x : view.x });
  };
  const keys = {
    "/": () => $("search").select(), "+": () => zoom(1.5), "=": () => zoom(1.5), "-": () => zoom(1 / 1.5), 0: fit,
    ArrowUp: () => pan(0, -80), ArrowDown: () => pan(0, 80), ArrowLeft: () => pan(-80, 0), ArrowRight: () => pan(80, 0),
    Escape: () => choose(null),
  };
  [$("in").onclick, $("out").onclick, $("fit").onclick] = [keys["+"], keys["-"], fit];
  window.onresize = () => move({});
  window.onkeydown = event => {
    if (event.target.matches("input, select") || event.ctrlKey || event.metaKey || !keys[event.key]) return;
    event.preventDefault();
    keys[event.key]();
  };
}

document.title = $("title").textContent = model.title;
for (const graph of graphs) $("graphs").append(make("option", "", graph.name));
$("graphs").hidden = graphs.length < 2;
readModel();
listen();
show(graphs[0]);
