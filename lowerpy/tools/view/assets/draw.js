// Draws what is in a pane's view, and only that, so a frame costs the same in any model.

// Below this scale text cannot be read, and all cards of a colour are one path.
const FAR = 0.35;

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

const box = ({ x, y, width, height }) => `M${x - width / 2},${y - height / 2}h${width}v${height}h${-width}z`;

function touchesChosen({ source, edge, lane, start }) {
  const { chosen } = state;
  const leadsThere = edge ? edge.target === chosen : chosen?.from.some(to => to.lane === lane && start < to.skipped);
  return source === chosen || leadsThere;
}

function draw(pane) {
  const { width, height } = pane.size, { x, y, scale } = pane.view, far = scale < FAR;
  const reachX = width / 2 / scale + 160, reachY = height / 2 / scale + 60;
  const inView = card => card.graph === pane.graph && Math.abs(card.x - x) < reachX && Math.abs(card.y - y) < reachY;
  const cards = pane.drawing.cards.filter(inView);
  const wires = pane.drawing.wires.filter(
    ({ top, bottom, left, right }) => top < y + reachY && bottom > y - reachY && left < x + reachX && right > x - reachX,
  );
  const path = (kind, parts) => shape("path", { class: kind, d: parts.join("") });
  const wiring = (kind, some) => [
    path(`wire ${kind}`, some.map(wire => wire.path)),
    path(`arrow ${kind}`, far ? [] : some.map(wire => wire.arrow)),
  ];
  const outline = (kind, some) => path(`outline ${kind}`, some.filter(card => card && inView(card)).map(box));
  const bands = [...Map.groupBy(far ? cards : [], colourOf)].sort(([a], [b]) => a.startsWith("heat") - b.startsWith("heat") || a.localeCompare(b));
  pane.scene.setAttribute("class", far ? "scene far" : "scene");
  pane.scene.setAttribute("transform", `translate(${width / 2 - x * scale},${height / 2 - y * scale}) scale(${scale})`);
  pane.scene.replaceChildren(
    ...wiring("", wires),
    ...wiring("chosen", wires.filter(touchesChosen)),
    ...bands.map(([colour, members]) => path(`band ${colour}`, members.map(box))),
    ...(far ? [] : [...cards.flatMap(shapeLabels), ...cards.map(cardElement)]),
    ...(far ? ["rewritten", "refused"] : []).map(kind => outline(kind, cards.filter(card => markOf(card)?.kind === kind))),
    outline("found", state.found),
    outline("linked", pane.linked),
    outline("chosen", [state.chosen]),
    ...(far ? [] : cards.filter(markOf).map(badge)),
  );
  pane.scroll.value = y / pane.drawing.bounds.bottom;
}

// One label for an operator's results, where they leave its card.
function shapeLabels(card) {
  const results = card.kind === "op" ? [...new Set(card.to.map(edge => sizes(edge.tensor.type)))] : [];
  const text = tail(results.slice(0, 2).join(", ") + (results.length > 2 ? ", …" : ""), 40);
  const place = { x: card.x, y: card.y + card.height / 2 + 17 };
  return text ? [shape("text", { ...place, class: card === state.chosen ? "shape chosen" : "shape" }, text)] : [];
}

function badge(card) {
  const { kind, sign } = markOf(card), corner = [card.x + card.width / 2, card.y - card.height / 2];
  return shape("g", { class: kind, transform: `translate(${corner})` }, shape("circle", { class: "badge", r: 9 }), shape("text", { class: "sign", y: 4 }, sign));
}

function cardElement(card) {
  const { x, y, width, height, title, lines, name } = card, { measure } = state;
  if (card.element && card.drawnWith === measure) return card.element;
  const [left, rx] = [-width / 2, card.kind === "op" ? 5 : 11];
  const value = measure && card.kind === "op" ? measure.of(card) : undefined;
  card.drawnWith = measure;
  return (card.element = shape(
    "g", { class: `node ${colourOf(card)}`, transform: `translate(${x},${y - height / 2})` },
    shape("title", {}, name),
    shape("rect", { class: "card", x: left, width, height, rx }),
    shape("rect", { class: "band", x: left, width, height: BAND, rx }),
    shape("rect", { class: "band", x: left, y: BAND / 2, width, height: lines.length ? BAND / 2 : 0 }),
    shape("text", { class: "title", y: 15 }, title),
    ...lines.map((text, at) => shape("text", { y: BAND + (at + 1) * LINE - 1 }, text)),
    ...(isWorthShowing(measure, value) ? [shape("text", { class: "figure", x: left, y: -5 }, figureText(measure, value))] : []),
  ));
}
