// The figures that layers are coloured and sorted by, and the marks that they carry.

const HEATS = 5;
// A layer this many dB better than the worst has the coolest colour, and so has one past LOSSLESS.
const DECIBELS_SPANNED = 40, LOSSLESS = 80;
const REPORTED = {
  time: { label: "Time", text: timeText },
  noise: { label: "Quantization noise", isShare: true },
  error: { label: "Error (SQNR)", isDecibels: true, text: dB => (dB === Infinity ? "exact" : `${dB.toFixed(1)} dB`) },
};

// Each has `of`, a card's figure: undefined if it has none, and null if a dynamic size hides it.
function makeMeasures(results) {
  const known = numbers => (numbers.includes(null) ? null : sum(numbers));
  const reported = results.filter(result => result.figures.length).map(({ kind, figures }) => {
    const entries = figures.map(([names, operator, value]) => ({ names, operator, value: numberOf(value) }));
    const total = sum(entries.map(entry => entry.value)), placed = new Map();
    const of = card => {
      const drawing = drawingOf(card.graph);
      if (!placed.has(drawing)) {
        const isCarried = kind === "noise" && card.graph.model !== state.panes[0].model;
        placed.set(drawing, isCarried ? carryFigures(of, card.graph) : placeFigures(entries, card.graph, REPORTED[kind].isDecibels));
      }
      return placed.get(drawing).get(card);
    };
    return { text: value => percent(value / total), ...REPORTED[kind], of, total };
  });
  return [
    ...reported,
    { label: "Multiply-adds", text: countText, of: card => known(card.nodes.map(node => node.multiplyAdds)) },
    { label: "Weight bytes", text: bytesText, of: weightBytes },
    { label: "Output bytes", text: bytesText, of: card => known(card.results.map(tensor => tensor.bytes)) },
  ];
}

// JSON has no infinity, so such figures come as text. An SQNR that is not a number is the worst.
const numberOf = value => (typeof value === "number" ? value : value === "inf" ? Infinity : -Infinity);

function placeFigures(entries, graph, isDecibels) {
  const cards = operatorsOf(graph), byName = new Map(), figures = new Map();
  for (const card of cards) if (card.name) byName.set(card.name, card);
  for (const card of cards) for (const { name } of card.nodes.flatMap(node => node.outputs)) if (name) byName.set(name, card);
  // Layers without names are known only by their order.
  const unnamed = Map.groupBy(graph === graph.model.graphs[0] ? cards.filter(card => !card.name).reverse() : [], card => card.operator);
  for (const { names, operator, value } of entries) {
    const named = names.map(name => byName.get(name) ?? byName.get(baseName(name))).find(Boolean);
    const card = named ?? (names.some(Boolean) ? undefined : unnamed.get(operator)?.pop());
    const before = figures.get(card);
    if (card) figures.set(card, before === undefined ? value : isDecibels ? Math.min(before, value) : before + value);
  }
  return figures;
}

// The quantizer names the source's layers, so a converted one has the figures of those it comes from.
function carryFigures(of, graph) {
  const source = counterpartGraph(graph, state.panes[0].model), figures = new Map();
  for (const card of source ? operatorsOf(source).filter(of) : []) {
    const heir = closest(card, counterparts(card, graph.model));
    figures.set(heir, (figures.get(heir) ?? 0) + of(card));
  }
  return figures;
}

// Weights count towards the layer that uses them, even if they are dequantized or transposed first.
function weightBytes(card) {
  const drawing = drawingOf(card.graph);
  if (!drawing.weights) {
    const carried = new Map();
    drawing.weights = new Map();
    for (const each of drawing.cards) {
      const own = sum([...new Set(each.operands.map(({ tensor }) => tensor))].map(tensor => (tensor.isWeight ? tensor.bytes : 0)));
      const bytes = own + sum(each.from.map(edge => carried.get(edge.source)));
      const isFixed = each.kind === "op" && each.to.length && each.from.every(edge => carried.has(edge.source));
      if (isFixed) carried.set(each, bytes / each.results.length);
      drawing.weights.set(each, isFixed ? 0 : Math.round(bytes));
    }
  }
  return drawing.weights.get(card);
}

const figureText = (measure, value) => (value === null ? "dynamic" : value === undefined ? "" : measure.text(value));
const isWorthShowing = (measure, value) => value !== undefined && (value !== 0 || measure.isDecibels);

// The greatest figure in a graph, or the least SQNR.
function worstOf(measure, graph) {
  const worst = (drawingOf(graph).worst ??= new Map());
  if (!worst.has(measure)) {
    const values = operatorsOf(graph).map(measure.of).filter(Number.isFinite);
    worst.set(measure, measure.isDecibels ? values.reduce((a, b) => Math.min(a, b), LOSSLESS - DECIBELS_SPANNED) : values.reduce((a, b) => Math.max(a, b), 0));
  }
  return worst.get(measure);
}

function colourOf(card) {
  const { measure } = state;
  if (!measure || card.kind !== "op") return card.family;
  const value = measure.of(card), worst = worstOf(measure, card.graph);
  if (value === null || !isWorthShowing(measure, value)) return "unmeasured";
  const heat = measure.isDecibels ? 1 - (value - worst) / DECIBELS_SPANNED : Math.sqrt(value / worst);
  return `heat${Math.max(0, Math.min(Math.floor(heat * HEATS), HEATS - 1))}`;
}

function markOf(card) {
  if (card.mark !== undefined) return card.mark;
  const names = [...card.results, ...card.operands.map(({ tensor }) => tensor).filter(tensor => tensor.kind)].map(tensor => baseName(tensor.name));
  const fault = names.map(name => state.faults.get(name)).find(Boolean), target = state.page.target;
  card.mark = null;
  if (fault) card.mark = { kind: "refused", sign: "!", label: "first to differ", text: `The first difference: ${fault}` };
  else if (card.refusal) card.mark = { kind: "refused", sign: "!", label: "will not run", text: `Will not run${target ? ` on ${target}` : ""}: ${card.refusal}` };
  else if (card.rewrite) card.mark = { kind: "rewritten", sign: "R", label: "rewritten", text: `Rewritten for ${target}, with ${card.rewrite.join(", ")}` };
  return card.mark;
}

function legend(graph) {
  const { measure } = state, parts = [];
  if (measure) {
    const worst = worstOf(measure, graph), best = measure.isDecibels ? worst + DECIBELS_SPANNED : 0;
    const swatches = Array.from({ length: HEATS }, (_, heat) => make("i", `heat${heat}`));
    parts.push(make("span", "", measure.text(best)), ...swatches, make("span", "", measure.text(worst)));
  }
  for (const [label, marks] of Map.groupBy(operatorsOf(graph).map(markOf).filter(Boolean), mark => mark.label)) {
    parts.push(make("span", marks[0].kind, `${marks[0].sign} ${label}: ${marks.length}`));
  }
  return parts;
}
